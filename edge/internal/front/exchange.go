package front

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

// exchange is one request and its response, as the upstream sees them.
type exchange struct {
	conn *conn
	// who is the connection's own party, unless a proxy forwarded the request.
	who      *party
	request  *http.Request
	response http.ResponseWriter
	answered bool

	// aborting keeps finish from returning the response to net/http while abort uses it.
	aborting sync.Mutex
	// cancel is set while a forwarded request is being served.
	cancel context.CancelFunc

	// The rest is under the connection's lock, as an upstream may read and write at once.
	upload, download     transfer
	bodyBytes, heldBytes int
	bodyDone, finished   bool
	// refusal is the status that replaces the upstream's answer when we cut the body short.
	refusal int
	// accused is when the upstream's verdict went against this request.
	accused time.Time
}

func (x *exchange) isForwarded() bool { return x.who != &x.conn.party }

func (x *exchange) begin() {
	c := x.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	c.exchanges = append(c.exchanges, x)
	switch c.protocol {
	case http1:
		c.headSince = time.Time{}
	case h3:
		c.link.(*quicLink).headersArrived(x)
	}
}

// finish runs when the upstream returns.
func (x *exchange) finish() {
	c, now := x.conn, time.Now()
	c.mu.Lock()
	held := x.heldBytes
	x.finished = true
	switch {
	case c.protocol == http2:
		c.forget(now, x)
	// The others still have to drain the body or flush the response, and are forgotten after that.
	case x.bodyDone || c.protocol == h3:
		x.download.begin(now)
	default:
		x.upload.begin(now)
	}
	c.mu.Unlock()
	if held > 0 {
		c.server.Guard.FreeBody(&x.who.slot, held)
	}
	if x.isForwarded() {
		x.aborting.Lock()
		defer x.aborting.Unlock()
		if c.protocol == http2 && !x.who.ended.Load() {
			// An unread end of the response must cost its stream before the watchdog cuts the proxy's connection.
			_ = http.NewResponseController(x.response).SetWriteDeadline(now.Add(c.slot.Limits().WriteTimeout * 3 / 4)) // HTTP/2 has deadlines.
		}
		x.cancel()
		x.cancel = nil
		x.who.ended.Store(true)
		c.server.Guard.Release(now, &x.who.slot)
	}
}

// forget needs the connection's lock.
func (c *conn) forget(now time.Time, x *exchange) {
	c.exchanges = slices.DeleteFunc(c.exchanges, func(other *exchange) bool { return other == x })
	c.idleSince = now
}

// responseSent ends the exchange of an HTTP/1 connection.
func (c *conn) responseSent() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.exchanges)
	c.exchanges, c.idleSince = c.exchanges[:0], time.Now()
}

// ending reports whether the request is over, or is being told of the verdict that
// banned its client. Aborting it could hit the next request on the proxy's connection.
func (x *exchange) ending(now time.Time) bool {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	return x.finished || now.Sub(x.accused) < stallAfter
}

// abort ends a forwarded request, and leaves the proxy's other requests alone.
func (x *exchange) abort(now time.Time, why string) {
	if x.conn.protocol == http1 {
		if x.conn.end(x.conn.server.Guard.Undo, true) {
			x.who.record(now, journal.Closed, why)
		}
		return
	}
	x.aborting.Lock()
	defer x.aborting.Unlock()
	if x.cancel == nil || x.who.ended.Swap(true) {
		return
	}
	x.who.record(now, journal.Closed, why)
	// Both protocols have deadlines, and one in the past resets the stream.
	controller, past := http.NewResponseController(x.response), now.Add(-time.Hour)
	_, _ = controller.SetReadDeadline(past), controller.SetWriteDeadline(past)
	x.cancel()
}

// timed runs one read or write with the watchdog looking on.
func (x *exchange) timed(t *transfer, timeout time.Duration, move func() (int, error)) (int, error) {
	c := x.conn
	c.mu.Lock()
	finished := x.finished
	if !finished {
		t.begin(time.Now())
	}
	c.mu.Unlock()
	// A proxy's transport may go on reading after the handler has returned.
	if finished {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := move()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !x.finished {
		t.end(time.Now(), n, x.who.slot.Limits().MinBytesPerSecond, timeout)
	}
	return n, err
}
