package e2e

import (
	"context"
	"crypto/sha256"
	endian "encoding/binary"
	"encoding/hex"
	"fmt"
	"math/bits"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/kernel/nettest"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

var (
	asBrowser  = []string{"Sec-Fetch-Dest", "document", "Accept", "text/html"}
	puzzleText = regexp.MustCompile(`data-puzzle="(\S+)" data-signature="(\w+)" data-zeros="(\d+)" data-parts="(\d+)"`)
)

// earnPass does what the page's script does, and returns the cookie.
func (b *browser) earnPass(path string) string {
	b.Helper()
	p := b.gets(503, path, asBrowser...)
	given := puzzleText.FindStringSubmatch(p.text)
	if given == nil || p.header.Get("Cache-Control") != "no-store" {
		b.Fatalf("no puzzle in %+v", p)
	}
	signature, _ := hex.DecodeString(given[2])
	zeros, _ := strconv.Atoi(given[3])
	parts, _ := strconv.Atoi(given[4])
	cookie := "hv_pass=" + given[1]
	for number := uint32(0); parts > 0; number++ {
		if sum := sha256.Sum256(endian.BigEndian.AppendUint32(signature, number)); bits.LeadingZeros32(endian.BigEndian.Uint32(sum[:])) >= zeros {
			cookie, parts = fmt.Sprint(cookie, ".", number), parts-1
		}
	}
	return cookie
}

// scraped returns once the scraper has made the slow site scarce.
func (r *rig) scraped() {
	familyRig{rig: r}.misbehave(func(ctx context.Context) {
		if err := r.lab.Scrape(ctx); err != nil {
			r.Error(err)
		}
	})
	familyRig{rig: r}.until("the upstream is scarce", func() bool { return slices.Contains(r.report().Pressure, "upstream") })
}

func TestAScraperWaitsAndIsNamed(t *testing.T) {
	r := started(t, "upstream = 'http://"+lab.SlowSite+"'\n")
	check(t, r.lab.ServeSlowSite())
	s := familyRig{rig: r}
	reader, newcomer := r.browser(s.at(1, 1), 2), r.browser(s.at(2, 1), 2)
	// Standing takes time.
	for began := time.Now(); time.Since(began) < 9*time.Second; {
		reader.gets(200, "/", asBrowser...)
	}
	r.scraped()
	s.until("strangers wait", func() bool { return r.report().Waiting > 20 })
	pass := newcomer.earnPass("/")
	for range 3 {
		reader.gets(200, "/", asBrowser...)
		newcomer.gets(200, "/", append(asBrowser, "Cookie", pass)...)
	}
	r.prints(`(?s)DEGRADED.*SHORT OF upstream.*user_agents = \["Scraper/1.0"\]`)(r.do("top"))
	s.until("the report names the crowd", func() bool { return strings.Contains(r.do("report"), "Scraper/1.0") })
	r.prints(`(?s)short of: upstream.*crowd.*% of strangers.*network 100.64.0.0/16`)(r.do("history --event pressure --event crowd"))
	if status := r.report(); status.Bans["auto"] != 0 || status.Counters["requests_queued"].Total == 0 {
		t.Errorf("%+v", status)
	}
}

func TestAPassOutlivesARestartAndHoldsOnASharingHost(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	var hosts []familyRig
	for i, name := range []string{"a", "b"} {
		hosts = append(hosts, familyRig{rig: &rig{t, f.hosts[i], f.labs[i]}})
		check(t, f.hosts[i].Configure(f.config(i, name)+"[[rule]]\nuser_agents = 'Go'\naction = 'challenge'\n"))
		hosts[i].do("reload")
	}
	first := hosts[0].browser(hosts[0].at(1, 1), 2)
	first.gets(200, "/")
	pass := append(slices.Clone(asBrowser), "Cookie", first.earnPass("/"))
	// One that comes back without its cookie is not asked again.
	first.gets(200, "/", asBrowser...)
	hosts[0].do("restart")
	for _, s := range hosts {
		b, tries := s.browser(s.at(2, 1), 2), 0
		s.until("the pass holds", func() bool {
			// Each try is another client, which has not been asked yet.
			tries++
			p, _ := b.fetch("/", append(pass, "User-Agent", fmt.Sprint("Go ", tries))...)
			return p.status == 200
		})
		s.browser(s.at(3, 1), 2).gets(503, "/", append(slices.Clone(asBrowser), "Cookie", "hv_pass=x"+pass[len(pass)-1][len("hv_pass=A"):])...)
	}
}

func TestWhoeverHoldsTheMostGivesWay(t *testing.T) {
	t.Run("upstream sockets", func(t *testing.T) {
		r := install(t, newLab(t, "prlimit"), public+"upstream = 'http://"+lab.SlowSite+"'\n")
		r.Under = []string{"prlimit", "--nofile=600"}
		check(t, r.Start())
		check(t, r.lab.ServeSlowSite())
		s := familyRig{rig: r}
		var browsers [4]*browser
		for i := range browsers {
			// With no connection yet, each poll would dial its own, and some would be refused.
			browsers[i] = r.browser(s.at(1, 1), 2)
			browsers[i].gets(200, "/quick")
		}
		for _, b := range browsers {
			for range 90 {
				go func() { _, _ = b.fetch("/poll") }()
			}
		}
		s.until("the sockets are taken", func() bool { fill := r.report().Tables["upstream_sockets"]; return fill.Used == fill.Limit })
		r.browser(s.at(1, 2), 1).gets(200, "/quick")
	})
	t.Run("slots", func(t *testing.T) {
		r := started(t, "upstream = 'http://"+lab.SlowSite+"'\n[host]\nconnections = 20\nreserve = 0\n")
		check(t, r.lab.ServeSlowSite())
		s := familyRig{rig: r}
		for n := range 20 {
			s.session(s.at(1+n, 1), "GET /poll HTTP/1.1\r\nHost: lab\r\n\r\n")
		}
		visitor := r.visitor("198.51.100.10")
		s.until("a visitor gets in", func() bool { return visitor.Get(t.Context(), "/quick", "") == nil })
		if status := r.report(); status.Counters["shed"].Total != 1 || status.Bans["auto"] != 0 {
			t.Errorf("%+v", status)
		}
	})
}

func TestStrangersProveThemselvesPastTheSYNCeiling(t *testing.T) {
	const ceiling, strangers = 200, 50
	r := started(t, fmt.Sprint("[host]\nsyn_ceiling = ", ceiling), "ethtool", "nft")
	// Without GRO, a veth discards what its peer's XDP sends.
	for _, line := range []string{"ethtool -K eth0 gro on", "nft add table ip nat ; add chain ip nat out { type nat hook postrouting priority 100 ; } ; add rule ip nat out ip saddr 198.18.1.1 snat to 203.0.113.7"} {
		words := strings.Fields(line)
		_, err := r.lab.World.Output(words[0], words[1:]...)
		check(t, err)
	}
	check(t, r.lab.World.Sysctl("ipv4/ip_forward", "1"))
	r.visitor("203.0.113.7")
	visitors := []*lab.Visitor{(&town{rig: r}).newHome(false, cleanLink).Visitor}
	r.inEachFamily(func(s familyRig) {
		for n := range strangers {
			visitors = append(visitors, s.at(2+n, 1))
		}
		forger, target := s.forger(), visitors[len(visitors)-1].Target
		s.misbehave(func(ctx context.Context) {
			for n, began := 0, time.Now(); ctx.Err() == nil; <-time.After(time.Millisecond) {
				for ; n < int(time.Since(began).Seconds()*5*ceiling); n++ {
					_ = forger.Send(nettest.SYN(s.stranger(n), target)) // The count below shows what arrived.
				}
			}
		})
	})
	familyRig{rig: r}.until("the ceiling is passed", func() bool { return r.total("over_budget_syns") > 10*ceiling })
	var connecting sync.WaitGroup
	waits := make([]time.Duration, len(visitors))
	for i, v := range visitors {
		connecting.Go(func() {
			began := time.Now()
			if conn, err := v.Connect(t.Context()); err != nil {
				t.Errorf("%v: %v", v.Addr, err)
			} else {
				waits[i] = time.Since(began)
				conn.Close()
			}
		})
	}
	connecting.Wait()
	t.Logf("behind NAT: %v; the slowest of %d: %v", waits[0], len(waits), slices.Max(waits))
}

func TestRealClientsInACrowd(t *testing.T) {
	if !*realClients {
		t.Skip("needs -real-clients; make test-long runs it")
	}
	w := newTown(t, "chromium", "nsenter")
	check(t, w.lab.ServeSlowSite())
	w.reconfigure("upstream = 'http://" + lab.SlowSite + "'\n[[rule]]\npaths = '/quick'\naction = 'challenge'\n")
	visit := func(path, how string, prepare chromedp.Action[chromedp.Void]) {
		before := w.total("requests_challenged")
		check(t, w.newHome(false, cleanLink).inTerminal(func(term *terminal) {
			b, quit := term.trustingChromium("h2")
			defer quit()
			b.do("prepare", prepare)
			began := time.Now()
			_ = chromedp.Do(b.ctx, chromedp.Navigate(webRoot+path)) // The page may leave before it has loaded.
			b.do("reach the page", chromedp.WaitReady(chromedp.CSS("pre")))
			t.Logf("%s: the page took %v", how, time.Since(began))
		}))
		if shown := w.total("requests_challenged") - before; shown != 1 {
			t.Errorf("%s: the challenge was shown %d times", how, shown)
		}
	}
	visit("/quick", "without JavaScript", command(emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true}))
	visit("/quick", "without cookies", command(emulation.SetDocumentCookieDisabled, emulation.SetDocumentCookieDisabledParams{Disabled: true}))
	w.scraped()
	familyRig{rig: w.rig}.until("strangers wait", func() bool { return w.report().Waiting > 80 })
	visit("/", "in a crowd", command(emulation.SetCPUThrottlingRate, emulation.SetCPUThrottlingRateParams{Rate: 1}))
	visit("/", "in a crowd, six times slower", command(emulation.SetCPUThrottlingRate, emulation.SetCPUThrottlingRateParams{Rate: 6}))
	w.bannedNobody()
}

func command[P any](name cdp.Command[P, cdp.Empty], params P) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, name, params)
		return err
	})
}
