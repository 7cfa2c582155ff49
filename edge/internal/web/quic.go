package web

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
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
// touches none of the guard's tables, so a forger can neither fill them nor get anyone banned.
type handshakes struct {
	mu               sync.Mutex
	proven, unproven int
	bySource         map[netip.Prefix]int
	starts           *rate.Limiter
}

// quicListener serves HTTP/3 on one UDP socket.
type quicListener struct {
	server    *Server
	port      uint16
	transport *quic.Transport
	listener  *quic.Listener
}

func (s *Server) listenQUIC(port listener.Port) (*quicListener, error) {
	l := &quicListener{server: s, port: port.Addr.Port()}
	l.transport = &quic.Transport{
		Conn: port.UDP, VerifySourceAddress: l.demandsRetry, ConnContext: l.beginHandshake, MaxTokenAge: tokenLife,
		StatelessResetKey: &s.ResetKey, ConnectionIDGenerator: laneIDs(s.Lane),
	}
	config := s.tls.Clone()
	config.MinVersion, config.NextProtos, config.GetConfigForClient = tls.VersionTLS13, []string{h3}, noteQUICHello
	var err error
	l.listener, err = l.transport.Listen(config, &quic.Config{GetConfigForClient: l.configFor})
	return l, err
}

func (l *quicListener) flowFrom(remote net.Addr) guard.Flow {
	return guard.Flow{Remote: listener.Endpoint(remote), LocalPort: l.port}
}

func (l *quicListener) configFor(client *quic.ClientInfo) (*quic.Config, error) {
	limits := l.server.Limits.For(listener.Endpoint(client.RemoteAddr).Addr())
	// The watchdog's timeouts come first.
	silence := max(limits.IdleTimeout, limits.HeaderTimeout, limits.BodyTimeout, limits.WriteTimeout) + time.Second
	handshake := limits.HandshakeTimeout
	if limits.Lenient {
		// Three lost packets in a row make a silence of over 4 s.
		handshake *= 2
	}
	return &quic.Config{
		// quic-go gives up after twice this in all.
		HandshakeIdleTimeout: handshake / 2,
		MaxIdleTimeout:       silence,
		// A client that waits quietly for a slow upstream must not look gone.
		KeepAlivePeriod:            silence / 2,
		MaxIncomingStreams:         int64(l.server.Limits.Host().Streams),
		MaxIncomingUniStreams:      controlStreams,
		InitialStreamReceiveWindow: receiveWindow, InitialConnectionReceiveWindow: largestQUICWindow,
		MaxStreamReceiveWindow: largestQUICWindow, MaxConnectionReceiveWindow: 2 * largestQUICWindow,
	}, nil
}

// demandsRetry makes a client prove its address first, when unproven handshakes
// pile up. That costs an honest one a round trip, where a refusal would let a forger lock it out.
func (l *quicListener) demandsRetry(remote net.Addr) bool {
	s, h := l.server, &l.server.handshakes
	source := s.Guard.Source(listener.Endpoint(remote).Addr())
	h.mu.Lock()
	defer h.mu.Unlock()
	retry := s.Guard.Mode() == guard.Attack || h.unproven >= s.Limits.Host().RetryAbove || h.bySource[source] >= unprovenPerSource || !h.starts.Allow()
	if retry {
		s.Journal.Totals.Retries.Add(1)
	}
	return retry
}

func (l *quicListener) beginHandshake(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	s, now, remote := l.server, time.Now(), listener.Endpoint(client.RemoteAddr)
	q := &quicLink{listener: l, conn: &conn{server: s}, proven: client.AddrVerified}
	done, ok := s.handshakes.begin(s.Guard.Source(remote.Addr()), q.proven, s.Limits.Host().Handshakes)
	if !ok {
		s.Journal.Totals.HandshakesRefused.Add(1)
		return nil, errRefused
	}
	if q.proven && !q.admit(now, remote) {
		done()
		return nil, errRefused
	}
	if q.proven {
		// Else forgeries in its name could starve the handshake, and get it scored.
		q.setFlow(l.flowFrom(client.RemoteAddr))
	}
	dropped := s.Datagrams.Usage().Dropped
	q.handshakeDone = done
	q.stopWaiting = context.AfterFunc(ctx, func() {
		done()
		if q.proven {
			q.judgeFailedHandshake(context.Cause(ctx), s.Datagrams.Usage().Dropped-dropped >= floodDrops)
		}
	})
	return context.WithValue(ctx, quicLinkKey{}, q), nil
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

// judgeFailedHandshake frees the slot of a proven address whose handshake never finished.
func (q *quicLink) judgeFailedHandshake(cause error, flooded bool) {
	c, s, now := q.conn, q.conn.server, time.Now()
	// A browser whose network loses large datagrams looks just the same.
	s.Guard.MaybeBrowser(now, &c.Slot)
	switch timeout, ok := errors.AsType[net.Error](cause); {
	case !ok || !timeout.Timeout() || s.RanLateSince(now.Add(-time.Second), now):
	case flooded:
		c.TimedOut(now, slowQUIC, guard.Odd, "during a flood")
	default:
		c.TimedOut(now, slowQUIC, guard.Odd, "")
	}
	c.Release(now)
	q.setFlow(guard.Flow{})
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
