package rpc

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quic-go/quic-go/http3"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/rank"
)

var tellProtocol = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write([]byte(r.Proto)) })

func serveHTTP2(t *testing.T) (*httptest.Server, netip.AddrPort) {
	server := httptest.NewUnstartedServer(tellProtocol)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, netip.MustParseAddrPort(server.Listener.Addr().String())
}

func wantProtocol(ctx context.Context, t *testing.T, h *HTTPS, to netip.AddrPort, want string) {
	if got, _, err := h.Exchange(ctx, to, []byte("x"), 100); string(got) != want {
		t.Errorf("got %q, %v; want %s", got, err, want)
	}
}

func TestOneConnectionIsSharedAndReplaced(t *testing.T) {
	server, to := serveHTTP2(t)
	var dials atomic.Int32
	h := NewHTTPS(func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	})
	defer h.Close()
	var calls sync.WaitGroup
	for range 20 {
		calls.Go(func() { wantProtocol(t.Context(), t, h, to, "HTTP/2.0") })
	}
	calls.Wait()
	l, _, err := h.pool.take(t.Context(), to)
	nodetest.Must(t, err)
	for server.CloseClientConnections(); l.usable(); {
		time.Sleep(time.Millisecond)
	}
	h.pool.release(l)
	if wantProtocol(t.Context(), t, h, to, "HTTP/2.0"); dials.Load() != 2 {
		t.Errorf("%d dials", dials.Load())
	}
}

func TestKernelRTTIsReadUnlessThroughAProxy(t *testing.T) {
	_, server := serveHTTP2(t)
	for to, direct := range map[netip.AddrPort]bool{server: true, address: false} {
		h := NewHTTPS(func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.String())
		})
		echoes := make(chan rank.Echo, 100)
		// A busy machine can void a sample.
		for tries := 0; len(echoes) == 0 && tries < 1000; tries++ {
			wantProtocol(rank.WithWatch(t.Context(), &rank.Watch{Heard: func(e rank.Echo) { echoes <- e }}), t, h, to, "HTTP/2.0")
			time.Sleep(10 * time.Millisecond)
		}
		if h.Close(); len(echoes) == 0 {
			t.Fatal("no echo")
		}
		if echo := <-echoes; echo.RTT <= 0 || (echo.KernelRTT > 0) != direct {
			t.Errorf("direct %v: got %+v", direct, echo)
		}
	}
}

func TestHTTP3AndItsFallback(t *testing.T) {
	listen := func() (net.PacketConn, error) { return net.ListenPacket("udp", "127.0.0.1:0") }
	tcp, tcpOnly := serveHTTP2(t)
	deaf, err := net.ListenPacket("udp", tcpOnly.String())
	if err != nil {
		t.Skip("another program has the UDP port")
	}
	defer deaf.Close()
	socket, err := listen()
	nodetest.Must(t, err)
	defer socket.Close()
	server := &http3.Server{Handler: tellProtocol, TLSConfig: http3.ConfigureTLSConfig(tcp.TLS.Clone())}
	go func() { _ = server.Serve(socket) }()
	defer server.Close()

	h := NewHTTPS(nil)
	defer h.Close()
	nodetest.Must(t, h.PreferHTTP3(listen))
	wantProtocol(t.Context(), t, h, netip.MustParseAddrPort(socket.LocalAddr().String()), "HTTP/3.0")
	wantProtocol(t.Context(), t, h, tcpOnly, "HTTP/2.0")
	if remembered, _ := h.quic.tcpOnly.GetIfPresent(tcpOnly); !remembered {
		t.Error("QUIC would be tried again")
	}
}

func TestSeeds(t *testing.T) {
	found, broken := netip.MustParseAddrPort("192.0.2.2:443"), errors.New("broken")
	got, err := Seeds(t.Context(), []netip.AddrPort{address}, func(context.Context) ([]netip.AddrPort, error) {
		return []netip.AddrPort{{}, found, address}, broken
	})
	if !slices.Equal(got, []netip.AddrPort{address, found}) || !errors.Is(err, broken) {
		t.Errorf("got %v, %v", got, err)
	}
}
