package front

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

// conn is an admitted socket, as TLS sees it. It holds the slot, and the record
// of what we are waiting for that the watchdog reads.
type conn struct {
	*net.TCPConn
	server *Server
	slot   guard.Slot
	ended  atomic.Bool

	received, sent atomic.Int64
	// records belongs to the reader, and stalled to the watchdog.
	records frameScanner
	stalled bool

	mu sync.Mutex
	// Each is when that wait began, or zero.
	handshakeSince, recordSince, headSince time.Time
	exchanges                              []*exchange
	idleSince                              time.Time
}

func (c *conn) open(s *Server, tcp *net.TCPConn, now time.Time) {
	c.TCPConn, c.server, c.handshakeSince, c.records = tcp, s, now, tlsRecords()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[c] = struct{}{}
}

// Read follows TLS record boundaries, because a record that is dripped in shows
// nothing at all above TLS.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	if n > 0 {
		c.received.Add(int64(n))
		progressed := false
		c.records.feed(p[:n], func([]byte) { progressed = true })
		c.updateWait(&c.recordSince, progressed, c.records.midFrame())
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	c.sent.Add(int64(len(p)))
	return c.TCPConn.Write(p)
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

func (c *conn) Close() error {
	c.end(c.server.Guard.Release)
	return nil
}

// end closes the socket and frees the slot. It reports whether this call did so.
func (c *conn) end(free func(time.Time, *guard.Slot)) bool {
	if c.ended.Swap(true) {
		return false
	}
	// The slot goes first: a client that sees the close may reconnect at once.
	free(time.Now(), &c.slot)
	c.TCPConn.Close()
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	delete(c.server.conns, c)
	return true
}

// cut resets the connection.
func (c *conn) cut(now time.Time, why string) {
	_ = c.SetLinger(0) // It fails only if the socket is already closed.
	if c.end(c.server.Guard.Release) {
		c.record(now, journal.Closed, why)
	}
}

// offend scores the source, unless the trouble comes from our own closing.
func (c *conn) offend(now time.Time, reason string) {
	if c.ended.Load() {
		return
	}
	c.server.Counters.Offences.Add(1)
	c.record(now, journal.Scored, reason)
	c.server.Guard.Offend(now, &c.slot, reason)
}

func (c *conn) protocolError(now time.Time) {
	if c.server.Guard.ProtocolError(now, &c.slot) {
		c.cut(now, "too many protocol errors")
	}
}

func (c *conn) record(now time.Time, kind journal.Kind, what string) {
	c.server.Journal.Record(now, c.slot.Limits().Source(c.slot.Addr()), kind, what)
}
