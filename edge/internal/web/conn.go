package web

import (
	"crypto/tls"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
)

// The protocols, by their ALPN names.
const (
	http1 = "http/1.1"
	http2 = "h2"
	h3    = "h3"
)

// conn is an admitted connection, and the record of what we are waiting for that the watchdog reads.
type conn struct {
	listener.Conn
	server *Server
	// socket is nil over QUIC.
	socket *socket

	mu sync.Mutex
	// tls and protocol are set once, before the first request.
	tls      tls.ConnectionState
	protocol string
	// Each is when that wait began, or zero.
	handshakeSince, recordSince, headSince time.Time
	exchanges                              []*exchange
	idleSince                              time.Time

	// openStreams is set for HTTP/2, where a response can wait unsent after its
	// handler has returned. unsentSince is when one was first seen to.
	openStreams map[uint32]struct{}
	unsentSince time.Time

	resets      int
	resetsSince time.Time
}

type connKey struct{}

// track hands the connection to the watchdog, and reports whether to go on.
func (c *conn) track(now time.Time, link listener.Link, remote, local netip.AddrPort) bool {
	c.Link, c.Session, c.Remote, c.Local, c.handshakeSince = link, c, remote, local, now
	return c.Track(now)
}

func (c *conn) established(state tls.ConnectionState, protocol string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tls, c.protocol, c.handshakeSince, c.idleSince = state, protocol, time.Time{}, time.Now()
}

// updateWait ends the wait if the peer has completed something, and starts one
// if it has left something incomplete.
func (c *conn) updateWait(since *time.Time, progressed, incomplete bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if progressed || !incomplete {
		*since = time.Time{}
	}
	if incomplete && since.IsZero() {
		*since = time.Now()
	}
}

// IdleFor implements [listener.Session].
func (c *conn) IdleFor(now time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.exchanges) > 0 || c.idleSince.IsZero() {
		return 0
	}
	return now.Sub(c.idleSince)
}

// State implements [listener.Session].
func (c *conn) State() (protocol, state string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.protocol == "":
		return "tls", "handshake"
	case len(c.exchanges) > 0:
		return c.protocol, "request"
	case !c.headSince.IsZero():
		return c.protocol, "headers"
	default:
		return c.protocol, "idle"
	}
}

// AppendWaits implements [listener.Session].
func (c *conn) AppendWaits(waits []listener.Wait) []listener.Wait {
	l := c.Slot.Limits()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.handshakeSince.IsZero() {
		return appendWait(waits, slowHandshake, c.handshakeSince, l.HandshakeTimeout)
	}
	waits = appendWait(waits, slowHeaders, c.headSince, l.HeaderTimeout)
	if len(c.exchanges) == 0 {
		waits = appendWait(waits, slowHeaders, c.recordSince, l.HeaderTimeout)
	}
	if len(c.openStreams) <= len(c.exchanges) {
		c.unsentSince = time.Time{}
	} else if c.unsentSince.IsZero() {
		c.unsentSince = time.Now()
	}
	waits = appendWait(waits, slowReader, c.unsentSince, l.WriteTimeout)
	for _, x := range c.exchanges {
		if !x.isForwarded() {
			waits = x.appendTransferWaits(waits)
		}
	}
	return waits
}

// Requests implements [listener.Session], with those that a proxy has sent for others.
func (c *conn) Requests() (found []listener.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, x := range c.exchanges {
		if x.isForwarded() {
			found = append(found, x)
		}
	}
	return found
}

func appendWait(waits []listener.Wait, rule guard.Rule, since time.Time, limit time.Duration) []listener.Wait {
	if since.IsZero() {
		return waits
	}
	return append(waits, listener.Wait{Rule: rule, Since: since, Limit: limit, Head: rule == slowHandshake || rule == slowHeaders})
}
