package edge

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

var visitor = netip.MustParseAddr("127.0.1.1")

func TestMain(m *testing.M) { nettest.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testConfig listens on loopback only, which leaves the kernel alone.
func testConfig(t testing.TB) Config {
	l, host, err := Profile("web")
	check(t, err)
	host.ExemptLoopback = false
	return Config{Listen: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")}, StateDir: t.TempDir(), Limits: l, Host: host}
}

type running struct {
	*testing.T
	*Edge
	control *http.ServeMux
	stop    func()
}

// start serves an upstream that gives the verdict which each request's query asks for.
func start(t *testing.T, config Config) *running {
	return startWith(t, config, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Hv-Verdict", r.FormValue("verdict")) }))
}

func startWith(t *testing.T, config Config, upstream http.Handler) *running {
	e, err := Open(config)
	check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { e.Serve(ctx, upstream) })
	r := &running{t, e, http.NewServeMux(), sync.OnceFunc(func() {
		cancel()
		serving.Wait()
		check(t, e.Close())
	})}
	e.Mount(r.control)
	t.Cleanup(r.stop)
	return r
}

// visit returns the status of a request on a new connection, or 0 if there is none.
func (r *running) visit(query string) int {
	client := http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true,
		DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: visitor.AsSlice()}}).DialContext,
	}}
	response, err := client.Get("https://" + r.Addrs()[0].String() + "/?" + query)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func (r *running) expectVisit(when string, want int) {
	r.Helper()
	if got := r.visit(""); got != want {
		r.Errorf("%s: status %d, want %d", when, got, want)
	}
}

// call sends a control request that must get this status, and returns the answer.
func (r *running) call(status int, route, body string) string {
	r.Helper()
	method, target, _ := strings.Cut(route, " ")
	answer := httptest.NewRecorder()
	r.control.ServeHTTP(answer, httptest.NewRequest(method, target, strings.NewReader(body)))
	if answer.Code != status {
		r.Fatalf("%s: status %d, want %d: %s", route, answer.Code, status, answer.Body)
	}
	return answer.Body.String()
}

const theVisitor = `{"prefixes":["127.0.1.1/32"]}`

func TestCommandsAreInForceWhenTheyReturn(t *testing.T) {
	r := start(t, testConfig(t))
	for _, step := range []struct {
		route, body string
		want        int
	}{
		{control.RouteBan, theVisitor, 0},
		{control.RouteSetMode, `{"mode":"observe"}`, http.StatusOK},
		{control.RouteSetMode, `{"mode":"normal"}`, 0},
		{control.RouteAllowAdd, theVisitor, http.StatusOK},
		{control.RouteAllowRemove, theVisitor, 0},
		{control.RouteUnban, theVisitor, http.StatusOK},
		{control.RouteListImport + "?name=bad", "127.0.1.0/24\n", 0},
		{control.RouteListRemove, `{"name":"bad"}`, http.StatusOK},
	} {
		r.call(http.StatusOK, step.route, step.body)
		r.expectVisit("after "+step.route+" "+step.body, step.want)
	}
}

func TestAnAutomaticBanIsExplainedAndSurvivesARestart(t *testing.T) {
	config := testConfig(t)
	r := start(t, config)
	r.visit("verdict=ban")
	r.stop()
	r = start(t, config)
	r.expectVisit("after the restart", 0)
	if why := r.call(http.StatusOK, control.RouteWhy+"?address=127.0.1.1", ""); !strings.Contains(why, "auto ban on 127.0.1.1: banned by the upstream") {
		t.Error(why)
	}
}

func TestBadCommandsAreRefused(t *testing.T) {
	r := start(t, testConfig(t))
	for _, c := range []struct{ route, body, want string }{
		{control.RouteBan, `{"prefixes":["127.0.1.1/32"],"for":1}`, "unknown field"},
		{control.RouteSetMode, `{"mode":"panic"}`, "unknown mode"},
		{control.RouteAllowRemove, theVisitor, "not on the allow list"},
		{control.RouteListImport + "?name=bad", "127.0.1.1\njunk\n", "line 2"},
	} {
		if said := r.call(http.StatusBadRequest, c.route, c.body); !strings.Contains(said, c.want) {
			t.Errorf("%s: %s", c.route, said)
		}
	}
	r.expectVisit("afterwards", http.StatusOK)
}

func TestAReloadIsWholeOrNothing(t *testing.T) {
	config := testConfig(t)
	r := start(t, config)
	config.Lists.Block.Prefixes = []netip.Prefix{netip.PrefixFrom(visitor, 32)}
	broken := config
	broken.TLS.CertFile, broken.TLS.KeyFile = "missing.pem", "missing.key"
	if r.Reload(broken) == nil {
		t.Error("a missing certificate was accepted")
	}
	r.expectVisit("after a refused reload", http.StatusOK)
	check(t, r.Reload(config))
	r.expectVisit("after a reload", 0)
}

func TestAFailedOpenReleasesTheStateDirectory(t *testing.T) {
	config := testConfig(t)
	taken := config
	taken.Listen = start(t, testConfig(t)).Addrs()
	if _, err := Open(taken); !errors.Is(err, syscall.EADDRINUSE) {
		t.Fatalf("a port that is in use gave %v", err)
	}
	start(t, config).expectVisit("on another port", http.StatusOK)
}
