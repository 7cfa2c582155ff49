package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

func (r *rig) saveList(name, text string) (path string) {
	r.Helper()
	path = filepath.Join(r.Dir, name)
	check(r.T, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (r *rig) tool(program string, args ...string) string {
	r.Helper()
	output, err := r.lab.Host.Output(program, args...)
	check(r.T, err)
	return output
}

func TestListsAndBansShareEachLayerWithoutLiftingEachOther(t *testing.T) {
	for layer, programs := range map[string][]string{"xdp": nil, "nftables": nil, "ipset": {"iptables", "ip6tables"}} {
		t.Run(layer, func(t *testing.T) {
			r := started(t, fmt.Sprintf("backend = %q\nscope = \"host\"", layer), programs...)
			both, listed := r.visitor("198.51.100.66"), r.visitor("2001:db8:1:bad::1")
			r.do("ban 198.51.100.66")
			path := r.saveList("list", "0.0.0.0/8 224.0.0.0/3 127.0.0.1 198.51.100.66 2001:db8:1:bad::/64 192.0.2.0/24 "+lab.Gateway4.String())
			r.do("lists import --name wide --once " + path)
			r.do("unban 198.51.100.66")
			r.dropped(both)
			r.served(r.visitor(lab.Gateway4.String()))

			r.Kill()
			r.do("cleanup")
			check(t, os.Remove(path))
			check(t, r.Start())
			r.dropped(listed)
			r.do("ban 198.51.100.66")
			r.do("lists remove wide")
			r.dropped(both)
			r.served(listed)
		})
	}
}

func TestAConfiguredURLIsRefreshed(t *testing.T) {
	r := install(t, newLab(t), public)
	var listener net.Listener
	check(t, r.lab.Host.Do(func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
	var list atomic.Pointer[string]
	list.Store(new("198.51.100.1"))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, *list.Load()) })}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	check(t, r.Start())
	check(t, r.Configure(fmt.Sprintf("%s[lists]\nblock_urls = \"http://%v/\"\nrefresh = \"1s\"", public, listener.Addr())))
	r.do("reload")
	first, second := r.visitor("198.51.100.1"), r.visitor("198.51.100.2")
	r.eventually("the list is fetched", func() bool { return first.Dropped(t.Context(), lab.Port) })

	list.Store(new("<html>198.51.100.2"))
	r.eventually("status names the cause", func() bool {
		return strings.Contains(fmt.Sprint(query[control.Status](r, "status").Problems), "web page")
	})
	r.dropped(first)
	list.Store(new("198.51.100.2"))
	r.eventually("the list is refreshed", func() bool { return second.Dropped(t.Context(), lab.Port) })
	r.served(first)
	check(t, r.Configure(public))
	r.do("reload")
	r.served(second)
}

func TestRootImportsAFileThatTheDaemonCannotRead(t *testing.T) {
	r := install(t, newLab(t), public)
	r.As = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, AmbientCaps: []uintptr{unix.CAP_NET_BIND_SERVICE, unix.CAP_NET_ADMIN}}
	check(t, os.Chown(r.Dir, nobody, nobody))
	check(t, r.Start())
	r.As = nil
	path := r.saveList("private", "198.51.100.1")
	check(t, os.Chmod(path, 0o600))
	if said := r.do("lists import --name private " + path); !strings.Contains(said, "this is a copy") || !strings.Contains(said, "permission denied") {
		t.Errorf("import said %q", said)
	}
	r.dropped(r.visitor("198.51.100.1"))
}

func TestExportsLoadIntoTheRealToolsAndReadBack(t *testing.T) {
	r := started(t, `backend = "none"`, "nft", "ipset")
	r.do("ban 198.51.100.0/24 2001:db8:7::/48 --for 1h")
	r.do("ban 198.51.100.7 203.0.113.1 203.0.113.2 203.0.113.9 --for forever")
	r.do("ban 2001:db8:7::1 --for 3000d")
	r.do("allow add 203.0.113.9")
	for range 2 {
		r.tool("nft", "-f", r.saveList("nft", r.do("bans --format nft")))
		r.tool("ipset", "restore", "-f", r.saveList("ipset", r.do("bans --format ipset")))
	}
	for format, text := range map[string]string{
		"plain": r.do("bans --format plain"), "ipset-save": r.tool("ipset", "save"), "ipset-list": r.tool("ipset", "list"),
		"nft": r.tool("nft", "list", "ruleset"), "nft-json": r.tool("nft", "-j", "list", "ruleset"),
	} {
		got := query[control.ListCheck](r, "lists check "+r.saveList("back", text))
		if got.Format != format || fmt.Sprint(got.Prefixes) != "[198.51.100.0/24 203.0.113.1/32 203.0.113.2/32 2001:db8:7::/48]" {
			t.Errorf("%s read as %+v:\n%s", format, got, text)
		}
		if permanent := got.Entries - got.Timed; format != "plain" && permanent != 3 {
			t.Errorf("%s has %d permanent entries, want 3:\n%s", format, permanent, text)
		}
	}
}

func TestFail2banBansThroughTheAction(t *testing.T) {
	r := started(t, "", "fail2ban-client")
	program, err := binary()
	check(t, err)
	action, err := os.ReadFile("../../../scripts/fail2ban/hv-edge.conf")
	check(t, err)
	check(t, os.Mkdir(filepath.Join(r.Dir, "action.d"), 0o755))
	r.saveList("action.d/hv-edge.conf", string(action))
	r.saveList("fail2ban.conf", fmt.Sprintf("[Definition]\nloglevel = INFO\nlogtarget = %s/f2b.log\nsyslogsocket = auto\nallowipv6 = yes\n"+
		"socket = %[1]s/f2b.sock\npidfile = %[1]s/f2b.pid\ndbfile = None\n", r.Dir))
	log := r.saveList("auth.log", "")
	// The wrapper leaves a mark when a call of hv-edge fails.
	failed := filepath.Join(r.Dir, "failed")
	program = r.saveList("wrapper", fmt.Sprintf("#!/bin/sh\n%s \"$@\" || { touch %s; exit 1; }\n", program, failed))
	check(t, os.Chmod(program, 0o755))
	r.saveList("jail.conf", fmt.Sprintf(`[DEFAULT]
enabled = true
backend = polling
usedns = no
ignoreself = false
filter =
logpath = %s
datepattern = {NONE}
maxretry = 1
action = hv-edge[name=%%(__name__)s, program=%s, state_dir=%s/state]
[web]
failregex = ^guess from <ADDR>$
bantime = 1h
[worst]
failregex = ^attack from <ADDR>$
bantime = -1
`, log, program, r.Dir))
	r.do("ban 198.51.100.1 --for 30m --reason mine")
	check(t, r.Stop())
	server := exec.Command("fail2ban-server", "-c", r.Dir, "-f", "start")
	check(t, r.lab.Host.Start(server))
	defer func() { _, _ = server.Process.Kill(), server.Wait() }()
	r.eventually("fail2ban runs", func() bool {
		_, err := r.lab.Host.Output("fail2ban-client", "-c", r.Dir, "status", "worst")
		return err == nil
	})
	reasons := func(want ...string) func() bool {
		return func() bool {
			return slices.EqualFunc(query[[]control.Ban](r, "bans"), want, func(b control.Ban, reason string) bool { return b.Reason == reason })
		}
	}
	r.saveList("auth.log", "guess from 198.51.100.1\nguess from 198.51.100.2\nattack from 2001:db8:7::1\n")
	// As at boot, fail2ban has bans to make before hv-edge is up.
	r.eventually("fail2ban has read its log", func() bool {
		said, _ := os.ReadFile(filepath.Join(r.Dir, "f2b.log"))
		return strings.Count(string(said), "] Found ") == 3
	})
	r.eventually("it has found hv-edge down", func() bool {
		_, err := os.Stat(failed)
		return err == nil
	})
	check(t, r.Start())
	r.eventually("both jails ban", reasons("fail2ban: web", "mine", "fail2ban: web", "fail2ban: worst"))
	if bans := query[[]control.Ban](r, "bans"); bans[2].Expires.Sub(bans[2].Since).Round(time.Minute) != time.Hour || bans[3].Expires != nil {
		t.Errorf("bans: %+v", bans)
	}
	guesser := r.visitor("198.51.100.2")
	r.dropped(guesser)
	if got := query[control.ListCheck](r, "lists check "+r.saveList("banned", r.tool("fail2ban-client", "-c", r.Dir, "banned"))); got.Entries != 3 {
		t.Errorf("fail2ban's own list read as %+v", got)
	}
	r.tool("fail2ban-client", "-c", r.Dir, "unban", "198.51.100.1", "198.51.100.2")
	r.eventually("it lifts only its own ban", reasons("mine", "fail2ban: worst"))
	r.served(guesser)
	r.tool("fail2ban-client", "-c", r.Dir, "stop")
	r.eventually("stopping lifts the rest", reasons("mine"))
}

// scattered returns a list of that many addresses from 11.0.0.0/8, no two of them neighbours.
func scattered(size int) string {
	var text []byte
	for i := range size {
		n := i * 7919 % (1 << 23) * 2
		text = append(netip.AddrFrom4([4]byte{11, byte(n >> 16), byte(n >> 8), byte(n)}).AppendTo(text), '\n')
	}
	return string(text)
}

func TestAListTakesNoneOfTheBansRoom(t *testing.T) {
	r := started(t, "[host]\nauto_bans = 2\nmanual_bans = 1")
	r.do("lists import --name many " + r.saveList("many", scattered(20_000)+"203.0.113.1"))
	flooder := r.visitor("198.51.100.66")
	r.getBanned(flooder)
	r.eventually("the ban is in the kernel", func() bool { return flooder.Dropped(t.Context(), lab.Port) })
	r.dropped(r.visitor("203.0.113.1"))
	if status := query[control.Status](r, "status"); !status.Healthy || status.Bans["list"] != 20_001 {
		t.Errorf("status: %+v", status)
	}
}

// TestMeasureAMillionEntries reports figures, and runs only when asked.
func TestMeasureAMillionEntries(t *testing.T) {
	if os.Getenv("HV_MEASURE") == "" {
		t.Skip("set HV_MEASURE=1")
	}
	r := started(t, "")
	memory := func(when string) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.PID()))
		check(t, err)
		_, from, _ := strings.Cut(string(status), "VmHWM:")
		fields := strings.Fields(from)
		t.Logf("%s: %s kB resident, %s kB at the peak", when, fields[3], fields[0])
	}
	banWhile := func(when string, busy func() bool) {
		var took []time.Duration
		for busy() {
			start := time.Now()
			r.do(fmt.Sprintf("ban 2001:db8:9::%x", len(took)))
			took = append(took, time.Since(start))
			time.Sleep(250 * time.Millisecond)
		}
		slices.Sort(took)
		t.Logf("%s: %d ban commands, median %v, longest %v", when, len(took), took[len(took)/2], took[len(took)-1])
	}
	idleUntil := time.Now().Add(3 * time.Second)
	banWhile("idle", func() bool { return time.Now().Before(idleUntil) })
	memory("idle")
	path, start, imported := r.saveList("million", scattered(999_999)+"203.0.113.1"), time.Now(), make(chan error, 1)
	go func() { _, err := r.Appliance.Run("lists", "import", path, "--name", "million"); imported <- err }()
	banWhile("importing", func() bool { return len(imported) == 0 })
	check(t, <-imported)
	t.Logf("the import took %v", time.Since(start))
	memory("imported")
	listed := r.visitor("203.0.113.1")
	r.dropped(listed)
	check(t, r.Stop())
	start = time.Now()
	check(t, r.Start())
	t.Logf("a restart took %v", time.Since(start))
	r.dropped(listed)
	r.eventually("the list is loaded", func() bool { return r.report().Healthy })
	t.Logf("the list was loaded after %v", time.Since(start))
	memory("restarted")

	_, err := r.lab.Host.Output("nft", "flush", "ruleset")
	check(t, err)
	start = time.Now()
	banWhile("repairing", func() bool { return time.Since(start) < time.Second || !r.report().Healthy })
	t.Logf("the repair took %v", time.Since(start))
}
