package upstream

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

func answer(body string) string {
	return fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

// scripted returns a proxy to an upstream that calls reply once it has a request's
// headers. Both numbers count from 1. The connection closes when reply returns false.
func scripted(t *testing.T, scheme string, reply func(conn net.Conn, connection, request int) bool) *Proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	var cfg Config
	if scheme == "https" {
		lender := httptest.NewTLSServer(nil)
		lender.Close()
		listener, cfg.CAFile = tls.NewListener(listener, lender.TLS), filepath.Join(t.TempDir(), "ca.pem")
		check(t, os.WriteFile(cfg.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), 0o600))
	}
	go func() {
		for connection := 1; ; connection++ {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(t.Context(), func() { conn.Close() })
			go func() {
				defer conn.Close()
				for in, request := bufio.NewReader(conn), 1; ; request++ {
					if _, err := http.ReadRequest(in); err != nil || !reply(conn, connection, request) {
						return
					}
				}
			}()
		}
	}()
	return proxyTo(t, scheme+"://"+listener.Addr().String(), cfg)
}

func say(conn net.Conn, text string) bool {
	_, err := io.WriteString(conn, text)
	return err == nil
}

func send(p *Proxy, method string, body io.Reader) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", body)
	r.Method = method
	p.ServeHTTP(w, r)
	return w
}

func TestALinkIsReusedOnlyWhenItIsClean(t *testing.T) {
	// The reader's buffer holds 4,096 bytes, and a longer read goes past it, so the surplus stays in TLS or the socket.
	long := answer(strings.Repeat("x", 12_000))
	for _, scheme := range []string{"http", "https"} {
		for name, c := range map[string]struct{ method, first, next string }{
			"whole":             {http.MethodGet, answer("a"), "1.2"},
			"chunked":           {http.MethodGet, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", "1.2"},
			"empty":             {http.MethodGet, "HTTP/1.1 204 No Content\r\n\r\n", "1.2"},
			"closing":           {http.MethodGet, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", "2.1"},
			"cut short":         {http.MethodGet, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nnonsense\r\n", "2.1"},
			"surplus":           {http.MethodGet, answer("a") + answer("poison"), "2.1"},
			"surplus, far back": {http.MethodGet, long + answer("poison"), "2.1"},
			"a body for HEAD":   {http.MethodHead, answer(answer("poison")), "2.1"},
		} {
			p := scripted(t, scheme, func(conn net.Conn, connection, request int) bool {
				if connection == 1 && request == 1 {
					return say(conn, c.first)
				}
				return say(conn, answer(fmt.Sprintf("%d.%d", connection, request)))
			})
			send(p, c.method, nil)
			if got := send(p, http.MethodGet, nil).Body.String(); got != c.next {
				t.Errorf("%s, %s: the next answer was %q, want %q", scheme, name, got, c.next)
			}
		}
	}
}

func TestALinkThatTheUpstreamClosedCostsNoRequest(t *testing.T) {
	closed := make(chan error, 2)
	p := scripted(t, "http", func(conn net.Conn, _, _ int) bool {
		say(conn, answer("a"))
		closed <- conn.Close()
		return false
	})
	send(p, http.MethodGet, nil)
	check(t, <-closed)
	if got := send(p, http.MethodPost, nil).Code; got != http.StatusOK {
		t.Errorf("status %d", got)
	}
}

func TestOnlyASafeRequestIsRepeatedAndOnlyOnce(t *testing.T) {
	for method, want := range map[string]int32{http.MethodGet: 2, http.MethodPost: 1} {
		var dropped atomic.Int32
		p := scripted(t, "http", func(conn net.Conn, connection, request int) bool {
			if connection == 1 && request == 1 {
				return say(conn, answer("a"))
			}
			dropped.Add(1)
			return false
		})
		send(p, http.MethodGet, nil)
		if got := send(p, method, nil).Code; got != http.StatusBadGateway || dropped.Load() != want {
			t.Errorf("%s: status %d after %d tries, want %d", method, got, dropped.Load(), want)
		}
	}
}

func TestBrokenExchangesGive502AndFreeTheirRoom(t *testing.T) {
	for name, c := range map[string]struct {
		method, reply string
		body          io.Reader
	}{
		"endless headers": {http.MethodGet, "HTTP/1.1 200 OK\r\nA: " + strings.Repeat("a", 2*longestHead), nil},
		"a status of 099": {http.MethodGet, "HTTP/1.1 099 Odd\r\n\r\n", nil},
		"an unasked 101":  {http.MethodGet, "HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n", nil},
		"endless hints":   {http.MethodGet, strings.Repeat("HTTP/1.1 100 Go on\r\n\r\n", mostInterim), nil},
		"two lengths":     {http.MethodGet, "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", nil},
	} {
		p := scripted(t, "http", func(conn net.Conn, _, _ int) bool { return say(conn, c.reply) })
		if got := send(p, c.method, c.body).Code; got != http.StatusBadGateway || len(p.pool.sockets.room) > 0 {
			t.Errorf("%s: status %d, or its room is still taken", name, got)
		}
	}
}

func TestRequestsThatAnUpstreamWouldMisreadNeverReachIt(t *testing.T) {
	p := scripted(t, "http", func(conn net.Conn, _, _ int) bool { return say(conn, answer("reached")) })
	for method, want := range map[string]int{http.MethodConnect: http.StatusNotImplemented, "GET /admin HTTP/1.1": http.StatusBadRequest} {
		if got := send(p, method, strings.NewReader("GET /inner HTTP/1.1\r\n\r\n")).Code; got != want {
			t.Errorf("%s: status %d, want %d", method, got, want)
		}
	}
	w := httptest.NewRecorder()
	if p.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "x:http://other/admin", nil)); w.Code != http.StatusBadRequest {
		t.Errorf("an opaque target: status %d", w.Code)
	}
}

func TestABare101OpensNoTunnel(t *testing.T) {
	p := scripted(t, "http", func(conn net.Conn, _, _ int) bool { return say(conn, "HTTP/1.1 101 Go\r\n\r\n") })
	response, err := http.Get(serve(t, p.ServeHTTP))
	check(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusBadGateway {
		t.Errorf("status %d", response.StatusCode)
	}
}

func TestAnUpstreamThatStopsReadingTimesOut(t *testing.T) {
	p := scripted(t, "http", func(net.Conn, int, int) bool { <-t.Context().Done(); return false })
	p.config.Timeout = 100 * time.Millisecond
	if got := send(p, http.MethodPost, rand.Reader).Code; got != http.StatusGatewayTimeout {
		t.Errorf("status %d", got)
	}
}

func TestAnAnswerBeforeTheEndOfAnUpload(t *testing.T) {
	p := scripted(t, "http", func(conn net.Conn, connection, _ int) bool { return say(conn, answer(fmt.Sprint(connection))) })
	body, more := io.Pipe()
	defer more.Close()
	if early, next := send(p, http.MethodPost, body).Body.String(), send(p, http.MethodGet, nil).Body.String(); early != "1" || next != "2" {
		t.Errorf("answered on connections %q and %q", early, next)
	}
}

func TestTheTimeoutCoversNeitherBody(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	p := proxyTo(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		received, _ := io.ReadAll(r.Body)
		w.(http.Flusher).Flush()
		time.Sleep(2 * timeout)
		_, _ = w.Write(received)
	}), Config{Timeout: timeout})
	body, more := io.Pipe()
	time.AfterFunc(2*timeout, func() { _, _ = io.WriteString(more, "late"); more.Close() })
	if w := send(p, http.MethodPost, body); w.Body.String() != "late" {
		t.Errorf("%d %q", w.Code, w.Body)
	}
}

func TestInterimResponsesAndTrailersPass(t *testing.T) {
	p := scripted(t, "http", func(conn net.Conn, _, _ int) bool {
		return say(conn, "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"+
			"HTTP/1.1 200 OK\r\nTrailer: Sum\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nSum: 7\r\n\r\n")
	})
	var hint string
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error { hint = header.Get("Link"); return nil },
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, serve(t, p.ServeHTTP), nil)
	check(t, err)
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); hint != "</a>" || string(body) != "a" || response.Trailer.Get("Sum") != "7" {
		t.Errorf("%q, %q, %v", hint, body, response.Trailer)
	}
}

func TestACrowdSharesTheLinksAndGetsItsOwnAnswers(t *testing.T) {
	var peers sync.Map
	p := proxyTo(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		peers.Store(r.RemoteAddr, nil)
		_, _ = io.WriteString(w, r.Header.Get("Mine"))
	}), Config{})
	var crowd sync.WaitGroup
	for client := range 8 * testConnections {
		crowd.Go(func() {
			for i := range 10 {
				if mine := fmt.Sprint(client, i); ask(p, http.Header{"Mine": {mine}}).Body.String() != mine {
					t.Errorf("%s got another's answer", mine)
				}
			}
		})
	}
	crowd.Wait()
	links := 0
	for range peers.Range {
		links++
	}
	if links > testConnections {
		t.Errorf("%d links", links)
	}
}

func TestIdleLinksExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pool{sockets: NewSockets(10)}
		var sockets []*os.File
		for range 2 {
			socket, err := os.Open(os.DevNull)
			check(t, err)
			sockets = append(sockets, socket)
			p.put(&link{socket: socket}, "")
			time.Sleep(poolIdleTimeout * 2 / 3)
		}
		for _, want := range [][]bool{{false, true}, {false, false}} {
			synctest.Wait()
			_, errFirst := sockets[0].Stat()
			_, errSecond := sockets[1].Stat()
			if open := []bool{errFirst == nil, errSecond == nil}; !slices.Equal(open, want) {
				t.Errorf("open: %v, want %v", open, want)
			}
			time.Sleep(poolIdleTimeout / 2)
		}
	})
}

func TestAnUploadThatDiesIsNotTheUpstreamsFault(t *testing.T) {
	p := scripted(t, "http", func(net.Conn, int, int) bool { return true })
	got := send(p, http.MethodPost, iotest.ErrReader(errors.New("gone"))).Code
	if report := p.Report(); got != http.StatusBadRequest || report.Unanswered > 0 || report.Sockets.Used > 0 {
		t.Errorf("status %d, %+v", got, report)
	}
}

func TestABodyIsAskedForOnlyIfTheUpstreamWantsIt(t *testing.T) {
	for reply, wanted := range map[string]bool{"HTTP/1.1 100 Continue\r\n\r\n": true, "HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n": false} {
		p := scripted(t, "http", func(conn net.Conn, _, _ int) bool {
			if say(conn, reply); wanted {
				_, _ = io.ReadFull(conn, make([]byte, len("body")))
				say(conn, answer("taken"))
			}
			return false
		})
		body := strings.NewReader("body")
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, "/", body)
		r.Header.Set("Expect", "100-continue")
		if p.ServeHTTP(w, r); (body.Len() == 0) != wanted || (w.Code == http.StatusOK) != wanted {
			t.Errorf("%q: status %d, %d bytes unread", reply, w.Code, body.Len())
		}
	}
}

// rested puts a link to a silent upstream into the pool, as if that long ago.
func rested(t *testing.T, p *Proxy, keepAlive string, rest time.Duration) {
	l, err := p.dial.open(t.Context())
	check(t, err)
	t.Cleanup(l.close)
	p.pool.put(l, keepAlive)
	l.idleSince = l.idleSince.Add(-rest)
	l.answeredAt = l.idleSince
}

func TestAPostKeepsClearOfTheUpstreamsIdleTimeout(t *testing.T) {
	p := scripted(t, "http", func(net.Conn, int, int) bool { return true })
	for i, step := range []struct {
		keepAlive        string
		rest             time.Duration
		repeatable, want bool
	}{
		{"", 20 * time.Second, false, false}, // Nothing is known yet, but now that the link was still open.
		{"", 10 * time.Second, false, true},
		{"", 19 * time.Second, false, false},
		{"", 40 * time.Second, true, true},
		{"max=100, Timeout=20", 19 * time.Second, true, false},
		{"timeout=20", 10 * time.Second, false, true},
	} {
		rested(t, p, step.keepAlive, step.rest)
		if got := p.pool.take(time.Now(), step.repeatable) != nil; got != step.want {
			t.Errorf("step %d: reused = %v", i, got)
		}
	}
	p.pool.learn(&link{idleFor: 15 * time.Second}, false)
	if rested(t, p, "", 10*time.Second); p.pool.take(time.Now(), false) != nil {
		t.Error("an upstream that now closes sooner is still trusted with the old rest")
	}
}
