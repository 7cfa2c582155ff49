package rpc

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/hv-edge/hv-edge/node/internal/expiring"
)

const (
	quicPatience = 2 * time.Second
	// How long a server is left to TCP: after a failed handshake, and once it
	// has also answered without announcing HTTP/3.
	quicRetry, quicAbsent = time.Minute, time.Hour
)

// ListenFunc opens the UDP socket that all QUIC connections share.
type ListenFunc = func() (net.PacketConn, error)

// PreferHTTP3 makes the transport try QUIC before TCP, on the socket that listen
// opens, or on any port if that is nil. Call it before the first exchange.
func (h *HTTPS) PreferHTTP3(listen ListenFunc) error {
	if listen == nil {
		listen = func() (net.PacketConn, error) { return net.ListenPacket("udp", ":0") }
	}
	socket, err := listen()
	if err != nil {
		return fmt.Errorf("opening a UDP socket for HTTP/3: %w", err)
	}
	transport := &quic.Transport{Conn: socket}
	h.quic = &quicDialer{
		transport: transport, tcpOnly: expiring.New[netip.AddrPort, bool](maxTrusted, quicRetry),
		close: sync.OnceFunc(func() {
			transport.Close()
			socket.Close()
		}),
	}
	return nil
}

type quicDialer struct {
	transport *quic.Transport
	tcpOnly   *otter.Cache[netip.AddrPort, bool]
	close     func()
}

// open gives no reason for a failure, since TCP is tried next.
func (q *quicDialer) open(ctx context.Context, to netip.AddrPort, config *tls.Config) (*session, bool) {
	if skip, _ := q.tcpOnly.GetIfPresent(to); skip {
		return nil, false
	}
	conn, err := q.transport.Dial(ctx, net.UDPAddrFromAddrPort(to), config, &quic.Config{HandshakeIdleTimeout: quicPatience, MaxIncomingStreams: -1})
	if err != nil {
		if ctx.Err() == nil {
			q.tcpOnly.Set(to, true)
		}
		return nil, false
	}
	return &session{
		RoundTripper: (&http3.Transport{DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes}).NewClientConn(conn),
		usable:       func() bool { return conn.Context().Err() == nil },
		close:        func() { _ = conn.CloseWithError(quic.ApplicationErrorCode(http3.ErrCodeNoError), "") },
		quicRTT:      func() time.Duration { return conn.ConnectionStats().SmoothedRTT },
	}, true
}

func (q *quicDialer) heardOverTCP(to netip.AddrPort, header http.Header) {
	if !strings.Contains(header.Get("Alt-Svc"), fmt.Sprintf(`h3=":%d"`, to.Port())) {
		q.tcpOnly.Set(to, true)
		q.tcpOnly.SetExpiresAfter(to, quicAbsent)
	}
}
