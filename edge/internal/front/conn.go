package front

import (
	"crypto/tls"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/journal"
	"github.com/hv-edge/hv-edge/edge/internal/path"
)

// The protocols, by their ALPN names.
const (
	http1 = "http/1.1"
	http2 = "h2"
	h3    = "h3"
)

// Cancelled streams are counted over this long.
const resetWindow = 10 * time.Second

// link is the TCP socket or QUIC connection under a conn.
type link interface {
	close(abrupt bool)
	// probe starts or stops testing whether the peer still answers.
	probe(on bool)
	sample() path.Sample
}

// conn is an admitted connection. It holds the slot, and the record of what we
// are waiting for that the watchdog reads.
type conn struct {
	party
	link          link
	remote, local netip.AddrPort
	opened        time.Time
	// abandoned keeps two callers of close from both scoring.
	abandoned atomic.Bool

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

// register makes the connection visible to the watchdog.
func (c *conn) register(now time.Time, l link, remote, local netip.AddrPort) {
	c.link, c.remote, c.local, c.opened, c.handshakeSince = l, remote, local, now, now
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.server.conns[c] = struct{}{}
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

func (c *conn) close() {
	c.judgeAbandonment(time.Now())
	c.end(c.server.Guard.Release, false)
}

// judgeAbandonment scores a client that leaves after stalling for over half a
// timeout, since a loris could otherwise renew its connections just in time.
func (c *conn) judgeAbandonment(now time.Time) {
	l := c.slot.Limits()
	c.mu.Lock()
	since, limit := c.headSince, l.HeaderTimeout
	if !c.handshakeSince.IsZero() {
		since, limit = c.handshakeSince, l.HandshakeTimeout
	} else if since.IsZero() && len(c.exchanges) == 0 {
		since = c.recordSince
	}
	c.mu.Unlock()
	if since.IsZero() || now.Sub(since) < max(limit/2, stallAfter) || c.ended.Load() || c.server.stopping.Load() {
		return
	}
	// While observing, a wait that ran out has been scored already.
	scored := c.server.Guard.Observing() && now.Sub(since) >= limit
	if !scored && !c.server.pulse.pausedSince(since, now) && !c.abandoned.Swap(true) {
		c.offendUnless(now, "stalled, then left", c.link.sample().Excuse())
	}
}

// end closes the link and frees the slot. It reports whether this call did so.
func (c *conn) end(free func(time.Time, *guard.Slot), abrupt bool) bool {
	if c.ended.Swap(true) {
		return false
	}
	// The slot goes first: a client that sees the close may reconnect at once.
	free(time.Now(), &c.slot)
	c.link.close(abrupt)
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	delete(c.server.conns, c)
	return true
}

// cut resets the connection.
func (c *conn) cut(now time.Time, why string) {
	if c.end(c.server.Guard.Release, true) {
		c.record(now, journal.Closed, why)
	}
}

// expel cuts the connection for its conduct. A proxy's is spared, since its
// other clients have done nothing.
func (c *conn) expel(now time.Time, why string) {
	if g := c.server.Guard; !g.Observing() && !g.Trusts(now, c.slot.Addr()) {
		c.cut(now, why)
	}
}

func (c *conn) protocolError(now time.Time) {
	if !c.server.Guard.ProtocolError(now, &c.slot) {
		return
	}
	c.mu.Lock()
	saturated := len(c.exchanges) >= c.server.Limits.Host().Streams
	c.mu.Unlock()
	if saturated {
		c.offend(now, "stream flood")
	}
	c.expel(now, "too many protocol errors")
}

// countResets notes streams that were opened to no purpose, and the like. Each
// costs us a request's work, and the client a few bytes.
func (c *conn) countResets(now time.Time, n int) {
	limit := c.slot.Limits().ResetsPerConnection
	c.mu.Lock()
	if now.Sub(c.resetsSince) >= resetWindow {
		c.resets, c.resetsSince = 0, now
	}
	crossed := c.resets <= limit && c.resets+n > limit
	c.resets += n
	c.mu.Unlock()
	if crossed {
		c.offend(now, "flood of cancelled streams or control frames")
		c.expel(now, "too many cancelled streams or control frames")
	}
}

// idleFor returns how long the connection has been without a request, or 0.
func (c *conn) idleFor(now time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.exchanges) > 0 || c.idleSince.IsZero() {
		return 0
	}
	return now.Sub(c.idleSince)
}

func (c *conn) report() path.Report {
	sample := c.link.sample()
	r := path.Report{Remote: c.remote, Local: c.local, Opened: c.opened, Sample: sample, Verdict: sample.Judge(c.slot.Limits())}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch r.Protocol = c.protocol; {
	case c.protocol == "":
		r.Protocol, r.State = "tls", "handshake"
	case len(c.exchanges) > 0:
		r.State = "request"
	case !c.headSince.IsZero():
		r.State = "headers"
	default:
		r.State = "idle"
	}
	return r
}
