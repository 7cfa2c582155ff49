package front

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/datagram"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

const (
	unprovenPerSource = 4
	// Unproven handshakes that fail at once would otherwise cost us a key exchange each, without limit.
	unprovenPerSecond = 200
	// HTTP/3 needs three, and browsers open a spare.
	controlStreams = 8
	// A fast upload needs more room than HTTP/2 gets, since lost packets hold the window.
	largestQUICWindow = 4 * receiveWindow
	// A token proves an address, so whoever has left that address must not hold a valid one for long.
	tokenLife = 10 * time.Minute
	// This many datagrams dropped during a handshake mean a flood, which may have cost it packets.
	floodDrops = 1000
)

var errRefused = errors.New("refused")

// handshakes counts QUIC handshakes in progress. One whose address is unproven
// touches none of the guard's tables, so a forger can neither fill them nor frame anyone.
type handshakes struct {
	mu               sync.Mutex
	proven, unproven int
	bySource         map[netip.Prefix]int
	starts           *rate.Limiter
}

// quicListener serves HTTP/3 on one UDP socket.
type quicListener struct {
	server    *Server
	udp       *datagram.Conn
	transport *quic.Transport
	listener  *quic.Listener
	http      *http3.Server
}

func (s *Server) listenQUIC(udp *net.UDPConn) (*quicListener, error) {
	l := &quicListener{server: s, udp: s.Datagrams.Wrap(udp)}
	l.transport = &quic.Transport{Conn: l.udp, VerifySourceAddress: l.demandsRetry, ConnContext: l.beginHandshake, MaxTokenAge: tokenLife}
	l.http = &http3.Server{
		Handler: http.HandlerFunc(s.serveHTTP), MaxHeaderBytes: s.Limits.Host().HeaderBytes, Logger: s.Logger,
		ConnContext: func(ctx context.Context, _ *quic.Conn) context.Context {
			// Only under an http.Server does a reverse proxy abort a response that was cut short.
			return context.WithValue(ctx, http.ServerContextKey, s.http1Server)
		},
	}
	config := s.tls.Clone()
	config.MinVersion, config.NextProtos, config.GetConfigForClient = tls.VersionTLS13, []string{h3}, nil
	var err error
	l.listener, err = l.transport.Listen(config, &quic.Config{GetConfigForClient: l.configFor})
	return l, err
}

func (l *quicListener) configFor(client *quic.ClientInfo) (*quic.Config, error) {
	limits := l.server.Limits.For(endpoint(client.RemoteAddr).Addr())
	// The watchdog's timeouts come first.
	silence := max(limits.IdleTimeout, limits.HeaderTimeout, limits.BodyTimeout, limits.WriteTimeout) + time.Second
	return &quic.Config{
		// quic-go gives up after twice this in all.
		HandshakeIdleTimeout: limits.HandshakeTimeout / 2,
		MaxIdleTimeout:       silence,
		// A client that waits quietly for a slow upstream must not look gone.
		KeepAlivePeriod:            silence / 2,
		MaxIncomingStreams:         int64(l.server.Limits.Host().Streams),
		MaxIncomingUniStreams:      controlStreams,
		InitialStreamReceiveWindow: receiveWindow, InitialConnectionReceiveWindow: receiveWindow,
		MaxStreamReceiveWindow: largestQUICWindow, MaxConnectionReceiveWindow: largestQUICWindow,
	}, nil
}

// demandsRetry makes a client prove its address first, when unproven handshakes
// pile up. That costs an honest one a round trip, where a refusal would let a forger lock it out.
func (l *quicListener) demandsRetry(remote net.Addr) bool {
	s, h := l.server, &l.server.handshakes
	source := s.Guard.Source(endpoint(remote).Addr())
	h.mu.Lock()
	defer h.mu.Unlock()
	retry := s.Guard.Mode() == guard.Attack || h.unproven >= s.Limits.Host().RetryAbove || h.bySource[source] >= unprovenPerSource || !h.starts.Allow()
	if retry {
		s.Counters.Retries.Add(1)
	}
	return retry
}

func (l *quicListener) beginHandshake(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	s, now, remote := l.server, time.Now(), endpoint(client.RemoteAddr)
	q := &quicLink{listener: l, conn: s.newConn(), proven: client.AddrVerified}
	done, ok := s.handshakes.begin(s.Guard.Source(remote.Addr()), q.proven, s.Limits.Host().Handshakes)
	if !ok {
		s.Counters.HandshakesRefused.Add(1)
		return nil, errRefused
	}
	if q.proven && !q.admit(now, remote) {
		done()
		return nil, errRefused
	}
	if q.proven {
		// Else forgeries in its name could starve the handshake, and get it scored.
		q.setFlow(l.udp.Flow(client.RemoteAddr))
	}
	dropped := s.Datagrams.Usage().Dropped
	q.handshakeDone = done
	q.stopWaiting = context.AfterFunc(ctx, func() {
		done()
		if q.proven {
			q.failedHandshake(context.Cause(ctx), s.Datagrams.Usage().Dropped-dropped >= floodDrops)
		}
	})
	return context.WithValue(context.WithValue(ctx, connKey{}, q.conn), quicLinkKey{}, q), nil
}

type quicLinkKey struct{}

func (h *handshakes) begin(source netip.Prefix, proven bool, mostProven int) (done func(), ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if proven && h.proven >= mostProven {
		return nil, false
	}
	count := func(change int) {
		if proven {
			h.proven += change
			return
		}
		h.unproven += change
		if h.bySource[source] += change; h.bySource[source] == 0 {
			delete(h.bySource, source)
		}
	}
	count(1)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		count(-1)
	}, true
}

// failedHandshake frees the slot of a proven address whose handshake never finished.
func (q *quicLink) failedHandshake(cause error, flooded bool) {
	const offence = "QUIC handshake timed out"
	c, s, now := q.conn, q.conn.server, time.Now()
	// A browser whose network loses large datagrams looks just the same.
	s.Guard.MaybeBrowser(now, &c.slot)
	switch timeout, ok := errors.AsType[net.Error](cause); {
	case !ok || !timeout.Timeout() || s.pulse.stalledSince(now.Add(-time.Second), now):
	case flooded:
		s.Counters.Waived.Add(1)
		c.record(now, journal.Waived, offence+" during a flood")
		s.Guard.Waive(now, &c.slot)
	default:
		c.offend(now, offence)
	}
	s.Guard.Release(now, &c.slot)
	q.setFlow(datagram.Flow{})
}

func (l *quicListener) accept() {
	for {
		qc, err := l.listener.Accept(context.Background())
		if err != nil {
			return
		}
		q := qc.Context().Value(quicLinkKey{}).(*quicLink)
		if !q.stopWaiting() {
			continue
		}
		q.handshakeDone()
		q.quic = qc
		l.server.tasks.Go(q.serve)
	}
}
