package upstream

import (
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestADeadUpstreamAndItsReturnShowWithoutAVisitor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	p := proxyTo(t, "unix:"+path, Config{})
	if problem := p.Report().Problem; !strings.Contains(problem, "no such file") {
		t.Errorf("dead: %q", problem)
	}
	listener, err := net.Listen("unix", path)
	check(t, err)
	defer listener.Close()
	if p.health.triedAt = (time.Time{}); p.Report().Problem != "" {
		t.Errorf("back: %q", p.Report().Problem)
	}
}

func TestOnlyRepeatedFailureIsAProblem(t *testing.T) {
	statuses := make(chan int, 1)
	p := proxyTo(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(<-statuses) }), Config{})
	for i, status := range []int{500, 500, 500, 404, 503, 502, 504, 200} {
		statuses <- status
		if ask(p, nil); (p.Report().Problem != "") != (status == 504) {
			t.Errorf("after response %d: %q", i, p.Report().Problem)
		}
	}
	if r := p.Report(); r.Responses["5xx"] != 6 || r.Responses["2xx"] != 1 || r.Latency[len(r.Latency)-1].Count != 8 {
		t.Errorf("%+v", r)
	}
}

func TestGRPCGetsARefusalThatItsClientsShow(t *testing.T) {
	p := scripted(t, "http", func(conn net.Conn, _, _ int) bool {
		return !say(conn, "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
	})
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/a.B/C", nil)
	r.Header.Set("Content-Type", "application/grpc")
	if p.ServeHTTP(w, r); w.Code != http.StatusOK || w.Header().Get("Grpc-Status") != "12" || !strings.Contains(w.Header().Get("Grpc-Message"), "HTTP/2") {
		t.Errorf("%d %v", w.Code, w.Header())
	}
}

func TestAHungUpstreamIsAProblemButLongPollsAreNot(t *testing.T) {
	p := proxyTo(t, serve(t, func(http.ResponseWriter, *http.Request) {}), Config{})
	for _, hung := range []bool{true, false} {
		for range failingFrom {
			p.health.abandoned(time.Now().Add(-visitorsPatience))
		}
		if problem := p.Report().Problem; (problem != "") != hung {
			t.Errorf("hung = %v: %q", hung, problem)
		}
		ask(p, nil)
	}
}
