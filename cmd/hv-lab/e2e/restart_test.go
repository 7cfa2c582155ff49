package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

var restarts = flag.Int("restarts", 10, "times that the daemon is restarted under load")

const roomy = "[limits]\nrequests = 1000000\nattempts_per_source = 100000\nattempts_per_subnet = 100000\n"

func TestRestartsUnderLoadFailNoRequestAndLeakNoPacket(t *testing.T) {
	for name, c := range map[string]struct{ settings, method string }{
		"a site": {siteSettings, http.MethodPost},
		// Anyone may ask a node this.
		"the node": {"", http.MethodOptions},
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t, c.settings+fmt.Sprintf("[watch]\nports = [%d]\n", watchedPort)+roomy)
			hostSite(t, r.lab)
			banned := new(acknowledged[netip.Addr])
			r.do("ban 198.51.100.66 2001:db8:bad::1")
			banned.add(netip.MustParseAddr("198.51.100.66"), netip.MustParseAddr("2001:db8:bad::1"))
			stopProbing := r.probe(banned)
			var served [4]atomic.Int64
			var stops []func()
			for i := range 6 {
				major := 1 + i%3
				b := r.browser(familyRig{rig: r, ipv6: i >= 3}.at(1, 1+i), major)
				stops = append(stops, r.repeatedly(2*time.Millisecond, func(context.Context, int) {
					if err := b.exchange(c.method, major); err != nil {
						t.Errorf("HTTP/%d: %v", major, err)
					}
					served[major].Add(1)
				}))
			}
			for range *restarts {
				before := [4]int64{1: served[1].Load(), 2: served[2].Load(), 3: served[3].Load()}
				r.do("restart")
				r.eventually("each version is served", func() bool {
					return served[1].Load() > before[1] && served[2].Load() > before[2] && served[3].Load() > before[3]
				})
			}
			for _, stop := range stops {
				stop()
			}
			t.Logf("%d restarts: %d, %d and %d requests over HTTP/1.1, 2 and 3, and %d packets of banned sources", *restarts, served[1].Load(), served[2].Load(), served[3].Load(), stopProbing())
			familyRig{rig: r}.until("the old workers have ended", func() bool { return r.worker().Retired == 0 })
			if s := query[control.Status](r, "status"); !s.Healthy || s.Worker.Replacements > 0 || strings.Contains(r.Log(), "level=ERROR") {
				t.Errorf("status: %+v", s)
			}
		})
	}
}

// exchange makes a request that a client repeats only if it knows that the server never began on it.
func (b *browser) exchange(method string, major int) error {
	request, err := http.NewRequest(method, b.base+"/", strings.NewReader(""))
	if err != nil {
		return err
	}
	response, err := b.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode >= http.StatusMultipleChoices || response.ProtoMajor != major {
		return fmt.Errorf("%s %s: %w", response.Proto, response.Status, err)
	}
	return nil
}

func (r *rig) worker() control.Worker { return query[control.Status](r, "status").Worker }

func (r *rig) webSocket(v *lab.Visitor) (echoes func() bool) {
	config, err := websocket.NewConfig("wss://site.example/echo", "https://site.example")
	check(r.T, err)
	session := familyRig{rig: r}.session(v, "")
	ws, err := websocket.NewClient(config, session)
	check(r.T, errors.Join(err, session.SetDeadline(time.Now().Add(webPatience))))
	return func() bool {
		var heard string
		return websocket.Message.Send(ws, "hello") == nil && websocket.Message.Receive(ws, &heard) == nil
	}
}

func TestTransfersFinishInTheOldWorkerAndHoldTheirSlots(t *testing.T) {
	const size = 16 << 20
	r := beforeSite(t, "[limits]\nconnections_per_source = 4\nscore_drain = 0\nknown_after = 1\n")
	s := familyRig{rig: r}
	holder, offender, regular, banned := s.at(1, 1), s.at(2, 1), s.at(3, 1), s.at(4, 1)
	var downloads []io.Reader
	for major := 1; major <= 3; major++ {
		b := r.browser(holder, major)
		response, err := b.client.Get(fmt.Sprintf("%s/download/%d", b.base, size))
		check(t, err)
		defer response.Body.Close()
		downloads = append(downloads, response.Body)
	}
	echoes, bannedEchoes := r.webSocket(holder), r.webSocket(banned)
	r.browser(offender, 1).gets(http.StatusOK, "/?verdict=bad")
	r.browser(regular, 1).gets(http.StatusOK, "/")
	score := s.why(offender).Standing.Score
	r.do("mode attack --for 1h")

	r.do("restart")
	r.do("restart")
	if mode := query[control.Mode](r, "mode"); mode.Name != control.Attack || mode.Then != control.Normal {
		t.Errorf("the mode is %+v", mode)
	}
	r.do("mode normal")
	if again := s.why(offender).Standing.Score; score == 0 || again != score || !s.why(regular).Standing.Known {
		t.Errorf("a score of %v became %v, and a known source %+v", score, again, s.why(regular).Standing)
	}
	s.until("the old connections count", func() bool { return s.why(holder).Verdict == "address-full" })
	if !echoes() || !bannedEchoes() {
		t.Error("a WebSocket has ended")
	}
	if r.do("ban " + banned.Addr.String()); bannedEchoes() {
		t.Error("a banned source's WebSocket lives on")
	}
	for i, body := range downloads {
		if n, err := io.Copy(io.Discard, body); n != size {
			t.Errorf("HTTP/%d: %d bytes: %v", i+1, n, err)
		}
	}
	s.until("their slots are free", func() bool { return s.why(holder).Standing.Connections.Used == 1 })

	echoes = r.webSocket(regular)
	r.do("restart --drain 1s")
	s.until("the deadline has ended a WebSocket", func() bool { return !echoes() })
}

func TestAFailedRestartLeavesTheOldOneServing(t *testing.T) {
	l := newLab(t)
	built, err := binary()
	check(t, err)
	// The daemon is started through a link, which then points at something else.
	link := filepath.Join(l.Dir, "current")
	point := func(target string) { check(t, errors.Join(os.RemoveAll(link), os.Symlink(target, link))) }
	point(built)
	r := install(t, l, public+siteSettings)
	r.Under = []string{"sh", "-c", `shift; exec "$0" "$@"`, link}
	check(t, r.Start())
	r.Under = nil
	hostSite(t, l)
	visitor := r.visitor("198.51.100.10")
	echoes, worker := r.webSocket(visitor), r.worker()
	fails := func(words string) {
		t.Helper()
		r.refuses("restart", words)
		if r.browser(visitor, 3).gets(http.StatusOK, "/"); !echoes() || r.worker() != worker {
			t.Fatalf("after %q, the worker is %+v", words, r.worker())
		}
	}
	for target, words := range map[string]string{"/bin/false": "cannot start", "/bin/true": "not an hv-edge", "/missing": "no such file"} {
		point(target)
		fails(words)
	}
	point(built)
	for settings, words := range map[string]string{
		public + siteSettings + "colour = 1":                               "unknown key",
		public + siteSettings + "[tls]\ncert_file = 'no'\nkey_file = 'no'": "no such file",
		// Only the new program can find this out, and it must then give the sockets back.
		"listen = [':443', '" + siteAddr + "']\n" + siteSettings: "address already in use",
	} {
		check(t, r.Configure(settings))
		fails(words)
	}
	// The settings to go back to name a list that has since been renamed.
	list := filepath.Join(r.Dir, "old.txt")
	check(t, errors.Join(os.WriteFile(list, []byte("203.0.113.9\n"), 0o644), r.Configure(public+siteSettings+"[lists]\nblock_file = 'old.txt'")))
	r.do("reload")
	check(t, errors.Join(os.Rename(list, filepath.Join(r.Dir, "new.txt")), r.Configure("listen = [':443', '"+siteAddr+"']\n"+siteSettings+"[lists]\nallow_file = 'new.txt'")))
	fails("address already in use")
	r.do("ban 198.51.100.66")
	r.dropped(r.visitor("198.51.100.66"))

	check(t, r.Configure("listen = [':443', ':444']\nhttp3 = false\n"+siteSettings))
	r.do("restart")
	r.awaitPort(l.World, netip.AddrPortFrom(lab.Host4, 444).String())
	if s := query[control.Status](r, "status"); s.HTTP3 || !echoes() {
		t.Errorf("status: %+v", s)
	}
}

func TestARestartWaitsForRoomToSaveTheBans(t *testing.T) {
	r := install(t, newLab(t), public+siteSettings)
	filler := filepath.Join(r.StateDir(), "filler")
	check(t, errors.Join(os.Mkdir(r.StateDir(), 0o700), syscall.Mount("tmpfs", r.StateDir(), "tmpfs", 0, "size=1m,mode=0700"), r.Start()))
	if err := os.WriteFile(filler, make([]byte, 1<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	const many = 250
	command := []byte("ban")
	for i := range many {
		command = fmt.Append(command, " 203.0.113.", i)
	}
	r.refuses(string(command), "not saved")
	r.refuses("restart", "would not survive a restart")
	check(t, os.Remove(filler))
	if r.do("restart"); len(query[[]control.Ban](r, "bans")) != many {
		t.Error("bans were lost")
	}
}

func TestAWorkerThatDiesOrHangsIsReplaced(t *testing.T) {
	r := beforeSite(t, "[limits]\nknown_after = 1\n")
	s := familyRig{rig: r}
	regular := s.at(1, 1)
	r.browser(regular, 1).gets(http.StatusOK, "/")
	s.until("the enforcer has heard", func() bool { return s.why(regular).Standing.Known })
	for i, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGTERM} {
		old := r.worker().PID
		check(t, syscall.Kill(old, signal))
		bad := s.at(2, 1+i)
		r.do("ban " + bad.Addr.String())
		r.dropped(bad)
		if signal != syscall.SIGTERM {
			// This connection waits in the enforcer's listener.
			r.browser(s.at(3, 1), 1).gets(http.StatusOK, "/")
		}
		s.until("another worker serves", func() bool { w := r.worker(); return w.PID != old && w.Replacements == i+1 })
		r.browser(s.at(3, 1), 3).gets(http.StatusOK, "/")
	}
	if !s.why(regular).Standing.Known {
		t.Error("a known source was forgotten")
	}

	// A stopped worker cannot notice by itself that the enforcer has gone.
	worker, err := os.FindProcess(r.worker().PID)
	check(t, errors.Join(err, worker.Signal(syscall.SIGSTOP)))
	r.Kill()
	r.eventually("the worker has ended", func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", worker.Pid))
		return err != nil || strings.Contains(string(stat), ") Z ")
	})
	r.dropped(s.at(2, 1))
}
