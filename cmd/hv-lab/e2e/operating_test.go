package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

func TestReloadKeepsConnectionsAndCounters(t *testing.T) {
	r := started(t, "")
	kept, listed := r.visitor("198.51.100.10"), r.visitor("2001:db8:5::1")
	session, err := kept.ConnectTLS(t.Context())
	check(t, err)
	defer session.Close()
	answers := bufio.NewReader(session)
	stillOpen := func() {
		t.Helper()
		_, err := io.WriteString(session, "GET / HTTP/1.1\r\nHost: lab\r\n\r\n")
		check(t, err)
		response, err := http.ReadResponse(answers, nil)
		check(t, err)
		check(t, response.Body.Close())
	}
	limit := func() int { return query[control.Why](r, "why 203.0.113.1").Standing.Connections.Limit }
	stillOpen()

	const tighter = "[limits]\nconnections_per_source = 7\n"
	check(t, r.Configure(public+"scope = 'host'\n[host]\nsources = 9\n[lists]\nblock = '2001:db8:5::/48'\n"+tighter))
	said := r.do("reload")
	if !strings.Contains(said, "applied: lists.block, limits.connections_per_source.") || !strings.Contains(said, "restart: scope, host.sources.") || limit() != 7 {
		t.Errorf("limit %d after:\n%s", limit(), said)
	}
	r.dropped(listed)

	check(t, r.Configure(public+"[limits]\nconnections_per_source = 'many'"))
	r.refuses("reload", "hv-edge.toml:4: limits.connections_per_source")
	check(t, r.Configure(public+"[tls]\ncert_file = 'missing'\nkey_file = 'missing'"))
	r.refuses("reload", "no such file or directory\nhv-edge: the old settings stay")
	if r.dropped(listed); limit() != 7 {
		t.Error("a failed reload changed the limits")
	}

	check(t, r.Configure(public))
	check(t, syscall.Kill(r.PID(), syscall.SIGHUP))
	r.eventually("SIGHUP has reloaded", func() bool { return limit() == 64 && !listed.Dropped(t.Context(), lab.Port) })
	stillOpen()
	if requests := query[control.Status](r, "status").Counters["requests"].Total; requests != 2 {
		t.Errorf("%d requests counted", requests)
	}
}

func (r *rig) metrics() []byte {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: r.lab.Host.Dialer(netip.Addr{})}}
	response, err := client.Get("http://127.0.0.1:9477/metrics")
	check(r.T, err)
	defer response.Body.Close()
	scraped, err := io.ReadAll(response.Body)
	check(r.T, err)
	return scraped
}

func TestMetricsHoldWhatTheDashboardAndAlertsUse(t *testing.T) {
	r := started(t, "[share]\nservers = 'nats://127.0.0.1:1'")
	r.do("ban 198.51.100.66")
	r.dropped(r.visitor("198.51.100.66"))
	r.served(r.visitor("198.51.100.10"))
	scraped, top := r.metrics(), r.do("top")
	// Some metrics are of the node, and some of an upstream.
	check(t, r.Stop())
	check(t, r.Configure(siteSettings))
	check(t, r.Start())
	scraped = append(scraped, r.metrics()...)

	wanted := []string{`hv_edge_bans\{origin="manual"\} 1`, `hv_edge_dropped_packets_total\{layer="xdp"\} [1-9]`, `hv_edge_paid_requests_total 2`, `hv_edge_share_connected 0`}
	for _, file := range []string{"alerts.yml", "dashboard.json"} {
		text, err := os.ReadFile("../../../docs/monitoring/" + file)
		check(t, err)
		for _, name := range regexp.MustCompile(`(hv_edge|process)_\w+`).FindAllString(string(text), -1) {
			wanted = append(wanted, name+"[ {]")
		}
	}
	for _, pattern := range wanted {
		if !regexp.MustCompile("(?m)^" + pattern).Match(scraped) {
			t.Errorf("no metric like %s", pattern)
		}
	}
	if !regexp.MustCompile(`(?s)198\.51\.100\.10 .* 198\.51\.100\.0/24 .*198\.51\.100\.66 +manual`).MatchString(top) {
		t.Errorf("top:\n%s", top)
	}
}

// BenchmarkScrape shows whether a scrape's cost follows the size of the ban table.
func BenchmarkScrape(b *testing.B) {
	nettest.Require(b)
	must := (&fleet{TB: b}).must
	path, err := binary()
	must(err)
	for _, bans := range []int{0, 200_000} {
		l, err := lab.New(path)
		must(err)
		appliance, err := l.Install(public + "host.manual_bans = 200_000")
		must(err)
		must(appliance.Start())
		for addr, done := netip.MustParseAddr("10.0.0.0"), 0; done < bans; done += 20_000 {
			args := []string{"ban"}
			for range 20_000 {
				addr = addr.Next()
				args = append(args, addr.String())
			}
			_, err := appliance.Run(args...)
			must(err)
		}
		client := http.Client{Transport: &http.Transport{DialContext: l.Host.Dialer(netip.Addr{})}}
		b.Run(fmt.Sprint(bans, " bans"), func(b *testing.B) {
			for b.Loop() {
				response, err := client.Get("http://127.0.0.1:9477/metrics")
				must(err)
				_, err = io.Copy(io.Discard, response.Body)
				must(errors.Join(err, response.Body.Close()))
			}
		})
		must(l.Close())
	}
}
