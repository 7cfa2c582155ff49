package listener

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
)

// SourceBanned is the journal's reason for closing a banned source's connection.
const SourceBanned = "source is banned"

const leftStalled guard.Rule = "stalled, then left"

// Link is the TCP socket or QUIC connection under a Conn.
type Link interface {
	Disconnect(abrupt bool)
	// Probe starts or stops testing whether the peer still answers.
	Probe(on bool)
	Sample() path.Sample
}

// MigratingLink is a Link whose peer can change its address.
type MigratingLink interface {
	// FollowMigration catches up with any change, and returns the peer's present address.
	FollowMigration() netip.Addr
}

// Session is the protocol on a Conn, as far as timeouts need to know it.
type Session interface {
	// AppendWaits adds what we are waiting for from the connection's own peer.
	AppendWaits([]Wait) []Wait
	// Requests returns the requests in flight that are timed on their own.
	Requests() []Request
	// IdleFor returns how long the connection has been without a request, or 0.
	IdleFor(now time.Time) time.Duration
	State() (protocol, state string)
}

// Request can time out, or be ended by a ban, without its connection.
type Request interface {
	Client() *Client
	AppendWaits([]Wait) []Wait
	Abort(now time.Time, why string)
	// Ending reports whether the request is so nearly over that it should not be aborted.
	Ending(now time.Time) bool
}

// Wait is something that a client has yet to send or to read.
type Wait struct {
	// Rule is what the client breaks if it takes longer than Limit.
	Rule  guard.Rule
	Since time.Time
	Limit time.Duration
	// Harm is what running out is, unless the client stalls much else too.
	Harm guard.Harm
	// Head means that no request has come of it yet.
	Head bool
	// Handshake means that a client with many connections may not have got round to this one.
	Handshake bool
	// Grace is added to Limit while nothing is scarce.
	Grace time.Duration
	// Request, if set, is all that ends when the wait runs out.
	Request Request
}

// Conn is an admitted connection. Its service fills it in, and calls Track.
type Conn struct {
	*Client
	Link          Link
	Session       Session
	Remote, Local netip.AddrPort

	opened time.Time
	// abandoned keeps two callers of Close from both scoring.
	abandoned atomic.Bool
}

// Track starts enforcing the connection's timeouts. If the listener is stopping,
// it closes the connection instead and reports false.
func (c *Conn) Track(now time.Time) bool {
	l := c.listener
	c.opened = now
	l.mu.Lock()
	l.conns[c] = struct{}{}
	l.mu.Unlock()
	// Drain closes only what was tracked by then.
	if l.Stopping() {
		c.Drop(true)
	}
	return !c.Ended()
}

// Close ends the connection in the ordinary way.
func (c *Conn) Close() {
	c.JudgeAbandonment(time.Now())
	c.end(c.listener.Guard.Release, false)
}

// Drop ends the connection for a reason of ours, at no cost to the client. It
// reports whether this call did so.
func (c *Conn) Drop(abrupt bool) bool { return c.end(c.listener.Guard.Undo, abrupt) }

// Cut resets the connection, and records why.
func (c *Conn) Cut(now time.Time, why string) {
	if c.end(c.listener.Guard.Release, true) {
		c.Record(now, events.Closed, why)
	}
}

func (c *Conn) end(free func(time.Time, *guard.Slot), abrupt bool) bool {
	// The slot goes first: a client that sees the close may reconnect at once.
	if !c.free(time.Now(), free) {
		return false
	}
	c.Link.Disconnect(abrupt)
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	delete(c.listener.conns, c)
	return true
}

// JudgeAbandonment scores a client that leaves after stalling for over half a
// timeout, since a slow loris could otherwise renew its connections just in time.
func (c *Conn) JudgeAbandonment(now time.Time) {
	l := c.listener
	if c.Ended() || l.Stopping() {
		return
	}
	for _, w := range c.Session.AppendWaits(nil) {
		waited := now.Sub(w.Since)
		// While observing, a wait that ran out has been scored already.
		scored := l.Guard.Observing() && waited >= w.Limit
		if w.Head && waited >= max(w.Limit/2, StallAfter) && !scored && !l.pauses.pausedSince(w.Since, now) && !c.abandoned.Swap(true) {
			c.TimedOut(now, leftStalled, w.Harm, c.Link.Sample().Excuse())
		}
	}
}

func (c *Conn) movedToBanned(now time.Time) bool {
	link, migrates := c.Link.(MigratingLink)
	if !migrates || c.listener.Guard.Observing() {
		return false
	}
	sender, _ := c.listener.Guard.Classify(now, link.FollowMigration())
	return sender == guard.Blocked
}
