package front

import (
	"context"
	"crypto/tls"
	"flag"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/hv-edge/hv-edge/edge/internal/allow"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/datagram"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/journal"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// brief is a timeout that a test means to hit. Those it must not hit keep their defaults.
const brief = 300 * time.Millisecond

var visitor = netip.MustParseAddr("127.0.1.1")

// The tests mostly wait, so more can run at once than there are processors.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // The testing package defines it.
	m.Run()
}

// rig is a server on loopback, which here earns no exemption.
type rig struct {
	*testing.T
	*Server
	addr   string
	spared *allow.List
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

func newRig(t *testing.T, upstream http.HandlerFunc, change func(*limits.Limits, *limits.Host), options ...func(*Config)) *rig {
	t.Helper()
	t.Parallel()
	l, host, err := limits.Profile("hashiverse")
	check(t, err)
	l.ScoreDrain = 0
	if change != nil {
		change(&l, &host)
	}
	now := time.Now()
	certificates, err := certs.Open(certs.Config{}, t.TempDir(), nil)
	check(t, err)
	events, live := journal.New(now, host), limits.NewLive(host, l, nil)
	spared := new(allow.List)
	g := guard.New(guard.Config{
		Limits: live, Bans: bans.NewTable(host, nil), Allow: spared, Start: now,
		OnKnown: func(netip.Prefix, time.Time) {},
		OnBan: func(b bans.Ban) {
			events.Record(b.Since, b.Prefix, journal.Banned, b.Expires.Sub(b.Since).String()+" for "+b.Reason)
		},
	})
	config := Config{
		Limits: live, Guard: g, Datagrams: datagram.New(now, live, g), Journal: events, Certificates: certificates,
		Logger: slog.New(slog.DiscardHandler), HTTP3: true, OnFlow: func(datagram.Flow, bool) {},
	}
	for _, option := range options {
		option(&config)
	}
	server := New(config)
	bound, err := server.Listen([]netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")})
	check(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx, upstream, false) })
	t.Cleanup(func() {
		stop()
		serving.Wait()
		if u := server.Guard.Usage(); u.Connections != 0 || u.BodyBytes != 0 {
			t.Errorf("still held after shutdown: %+v", u)
		}
	})
	return &rig{t, server, bound[0].String(), spared}
}

func (r *rig) dialFrom(addr netip.Addr) (net.Conn, error) {
	return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: addr.AsSlice()}}).Dial("tcp", r.addr)
}

func (r *rig) dial() net.Conn {
	r.Helper()
	conn, err := r.dialFrom(visitor)
	check(r.T, err)
	r.Cleanup(func() { conn.Close() })
	return conn
}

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
	t.Run("HTTP1", func(t *testing.T) { test(t, 1) })
	t.Run("HTTP2", func(t *testing.T) { test(t, 2) })
	t.Run("HTTP3", func(t *testing.T) { test(t, 3) })
}

func (r *rig) client(major int) *http.Client {
	if major == 3 {
		udp, err := net.ListenUDP("udp4", &net.UDPAddr{IP: visitor.AsSlice()})
		check(r.T, err)
		transport := &http3.Transport{
			TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
			Dial: func(ctx context.Context, addr string, secure *tls.Config, config *quic.Config) (*quic.Conn, error) {
				return quic.Dial(ctx, udp, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(addr)), secure, config)
			},
		}
		r.Cleanup(func() { transport.Close(); udp.Close() })
		return &http.Client{Transport: transport, Timeout: 30 * time.Second}
	}
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: major == 2,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return r.dialFrom(visitor) },
	}
	r.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: 30 * time.Second}
}

type answer struct {
	status, major   int
	header, trailer http.Header
	body            string
}

func (r *rig) post(client *http.Client, body io.Reader, header http.Header) (answer, error) {
	request, err := http.NewRequest(http.MethodPost, "https://"+r.addr, body)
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

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("never saw that %s; journal: %+v", what, r.Journal.Recent(r.Guard.Source(visitor)))
		}
	}
}

func (r *rig) events(kind journal.Kind) (found []string) {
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
	if got := r.events(journal.Scored); !slices.Equal(got, offences) {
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
