package web

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/accesslog"
	"github.com/hv-edge/hv-edge/edge/internal/pass"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
	"github.com/hv-edge/hv-edge/edge/internal/sites"
	proxy "github.com/hv-edge/hv-edge/edge/internal/upstream"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
)

var visitor = netip.MustParseAddr("198.51.100.1")

// rig is a server on a network in memory.
type rig struct {
	*testing.T
	*Server
	network *network
	allowed *bans.AllowList
	bans    *bans.Table
}

// run is t.Run on a clock that skips every wait.
func run(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func drain(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		w.WriteHeader(http.StatusBadRequest)
	}
}

// newRig has the hashiverse profile, but is not lenient, and its scores do not drain.
func newRig(t *testing.T, upstream http.HandlerFunc, change func(*limits.Limits, *limits.Host), options ...func(*Config)) (r *rig) {
	t.Helper()
	t.Cleanup(func() {
		// A bubble must outlast the timers of its goroutines.
		time.Sleep(time.Hour)
		if u := r.Guard.Usage(); u.Connections != 0 || u.BodyBytes != 0 {
			t.Errorf("still held after shutdown: %+v", u)
		}
	})
	return startRig(t, upstream, change, options...)
}

// startRig is newRig on any clock.
func startRig(t *testing.T, upstream http.Handler, change func(*limits.Limits, *limits.Host), options ...func(*Config)) *rig {
	t.Helper()
	l, host, err := limits.Profile("hashiverse")
	check(t, err)
	l.ScoreDrain, l.Lenient = 0, false
	if change != nil {
		change(&l, &host)
	}
	now, network, allowed := time.Now(), newNetwork(), new(bans.AllowList)
	certificates, err := certs.OpenSet(certs.Config{}, t.TempDir(), func(string) ([]byte, error) {
		return certs.SelfSigned(filepath.Join(t.TempDir(), "both.pem"), time.Now(), nil)
	})
	check(t, err)
	names := &sites.Table{Set: certificates, Sockets: proxy.NewSockets(100), Read: os.ReadFile, Log: slog.New(slog.DiscardHandler)}
	check(t, names.Change(certs.Config{}, nil))
	journal, live, table := events.NewJournal(now, host), limits.NewLive(host, l, nil), bans.NewTable(host, nil)
	table.Subscribe(func(e bans.Event) {
		if b := e.Ban; e.Kind == bans.Banned {
			journal.Record(b.Since, b.Prefix, events.Banned, b.Expires.Sub(b.Since).String()+" for "+b.Reason)
		}
	})
	g := guard.New(guard.Config{Limits: live, Bans: table, Allow: allowed, Start: now, OnKnown: func(netip.Prefix, time.Time) {}})
	config := Config{
		Listener:  listener.New(listener.Config{Limits: live, Guard: g, Journal: journal, Logger: slog.New(slog.DiscardHandler)}),
		Ports:     []listener.Port{{Addr: serverAddr, TCP: network, UDP: network.listenUDP(serverAddr)}},
		Datagrams: guard.NewDatagrams(g), Sites: names, Passes: new(pass.Office), Book: new(rules.Book), AccessLog: new(accesslog.Log), OnFlow: func(guard.Flow, bool) {},
	}
	config.Passes.SetSecret(nil)
	for _, option := range options {
		option(&config)
	}
	server, err := New(config)
	check(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { server.Watch(ctx) })
	serving.Go(func() { server.Serve(ctx, upstream) })
	t.Cleanup(func() {
		stop()
		serving.Wait()
	})
	return &rig{t, server, network, allowed, table}
}

func (r *rig) dialFrom(addr netip.Addr) net.Conn {
	conn := r.network.dialTCP(addr)
	r.Cleanup(func() { conn.Close() })
	return conn
}

func (r *rig) dial() net.Conn { return r.dialFrom(visitor) }

func (r *rig) secure(conn net.Conn, protocols ...string) *tls.Conn {
	r.Helper()
	session := tls.Client(conn, &tls.Config{InsecureSkipVerify: true, NextProtos: protocols})
	check(r.T, session.Handshake())
	return session
}

func (r *rig) send(conn net.Conn, text string) net.Conn {
	r.Helper()
	_, err := io.WriteString(conn, text)
	check(r.T, err)
	return conn
}

// everyVersion runs a test over HTTP/1.1, 2 and 3.
func everyVersion(t *testing.T, test func(t *testing.T, major int)) {
	run(t, "HTTP1", func(t *testing.T) { test(t, 1) })
	run(t, "HTTP2", func(t *testing.T) { test(t, 2) })
	run(t, "HTTP3", func(t *testing.T) { test(t, 3) })
}

func (r *rig) client(major int) *http.Client {
	if major == 3 {
		transport := &http3.Transport{
			TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
			Dial: func(ctx context.Context, addr string, secure *tls.Config, config *quic.Config) (*quic.Conn, error) {
				// The client dials again after a failed request, and two connections on one socket would take each other's packets.
				return quic.Dial(ctx, r.udpFrom(visitor), net.UDPAddrFromAddrPort(netip.MustParseAddrPort(addr)), secure, config)
			},
		}
		r.Cleanup(func() { transport.Close() })
		return &http.Client{Transport: transport}
	}
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: major == 2,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return r.dial(), nil },
	}
	r.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

type answer struct {
	status, major   int
	header, trailer http.Header
	body            string
}

func (r *rig) post(client *http.Client, body io.Reader, header http.Header) (answer, error) {
	request, err := http.NewRequest(http.MethodPost, "https://"+serverAddr.String(), body)
	check(r.T, err)
	if header != nil {
		request.Header = header
	}
	response, err := client.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.ProtoMajor, response.Header, response.Trailer, string(text)}, err
}

func (r *rig) expect(status int, client *http.Client, body io.Reader, header http.Header) answer {
	r.Helper()
	a, err := r.post(client, body, header)
	if err != nil || a.status != status {
		r.Fatalf("status %d, error %v; want %d", a.status, err, status)
	}
	return a
}

// eventually lets up to ten simulated minutes pass.
func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	deadline := time.Now().Add(10 * time.Minute)
	for synctest.Wait(); !holds(); synctest.Wait() {
		if time.Sleep(50 * time.Millisecond); time.Now().After(deadline) {
			r.Fatalf("never saw that %s; journal: %+v", what, r.Journal.Recent(r.Guard.Source(visitor)))
		}
	}
}

func (r *rig) events(kind events.Kind) (found []string) {
	for _, e := range r.Journal.Recent(r.Guard.Source(visitor)) {
		if e.Kind == kind {
			found = append(found, slices.Repeat([]string{e.What}, e.Count)...)
		}
	}
	return found
}

// endsWith waits until the server has closed everything, and checks what it scored.
func (r *rig) endsWith(offences ...string) {
	r.Helper()
	r.eventually("every connection ended", func() bool {
		u := r.Guard.Usage()
		return u.Verdicts[guard.Admit] > 0 && u.Connections == 0
	})
	if got := r.events(events.Scored); !slices.Equal(got, offences) {
		r.Errorf("scored %q, want %q; journal: %+v", got, offences, r.Journal.Recent(r.Guard.Source(visitor)))
	}
}

// drip is a body of count pieces, each after a pause.
type drip struct {
	count, size int
	pause       time.Duration
}

func (d *drip) Read(p []byte) (int, error) {
	if d.count--; d.count < 0 {
		return 0, io.EOF
	}
	time.Sleep(d.pause)
	return min(d.size, len(p)), nil
}
