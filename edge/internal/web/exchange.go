package web

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
)

// exchange is one request and its response, as the upstream sees them.
type exchange struct {
	conn *conn
	// client is the connection's own, unless a proxy forwarded the request.
	client   *listener.Client
	request  *http.Request
	response http.ResponseWriter
	answered bool
	// maxBodyBytes is zero if there is no limit.
	maxBodyBytes int

	// aborting keeps finish from returning the response to net/http while Abort uses it.
	aborting sync.Mutex
	// cancel is set while a forwarded request is being served.
	cancel context.CancelFunc

	// The rest is under the connection's lock, as an upstream may read and write at once.
	upload, download     transfer
	bodyBytes, heldBytes int
	bodyDone, finished   bool
	// refusal is the status that replaces the upstream's answer when we cut the body short.
	refusal int
	// badVerdictAt is when the upstream's verdict went against this request.
	badVerdictAt time.Time
}

func (x *exchange) isForwarded() bool { return x.client != x.conn.Client }

func (x *exchange) begin() {
	c := x.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	c.exchanges = append(c.exchanges, x)
	switch c.protocol {
	case http1:
		c.headSince = time.Time{}
	case h3:
		c.Link.(*quicLink).headersArrived(x)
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
		c.server.Guard.FreeBody(&x.client.Slot, held)
	}
	if x.isForwarded() {
		x.aborting.Lock()
		defer x.aborting.Unlock()
		if c.protocol == http2 && !x.client.Ended() {
			// An unread end of the response must cost its stream before the watchdog cuts the proxy's connection.
			_ = http.NewResponseController(x.response).SetWriteDeadline(now.Add(c.Slot.Limits().WriteTimeout * 3 / 4)) // HTTP/2 has deadlines.
		}
		x.cancel()
		x.cancel = nil
		x.client.Release(now)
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

// Ending reports whether the request is over, or is being told of the verdict that
// banned its client. Aborting it could hit the next request on the proxy's connection.
func (x *exchange) Ending(now time.Time) bool {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	return x.finished || now.Sub(x.badVerdictAt) < listener.StallAfter
}

// Abort ends a forwarded request, and leaves the proxy's other requests alone.
func (x *exchange) Abort(now time.Time, why string) {
	if x.conn.protocol == http1 {
		if x.conn.Drop(true) {
			x.client.Record(now, events.Closed, why)
		}
		return
	}
	x.aborting.Lock()
	defer x.aborting.Unlock()
	if x.cancel == nil || !x.client.Release(now) {
		return
	}
	x.client.Record(now, events.Closed, why)
	// Both protocols have deadlines, and one in the past resets the stream.
	controller, past := http.NewResponseController(x.response), now.Add(-time.Hour)
	_, _ = controller.SetReadDeadline(past), controller.SetWriteDeadline(past)
	x.cancel()
}

// timed runs one read or write under the watchdog.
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
		t.end(time.Now(), n, x.client.Slot.Limits().MinBytesPerSecond, timeout)
	}
	return n, err
}

// Client implements [listener.Request].
func (x *exchange) Client() *listener.Client { return x.client }

// AppendWaits implements [listener.Request].
func (x *exchange) AppendWaits(waits []listener.Wait) []listener.Wait {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	return x.appendTransferWaits(waits)
}

// appendTransferWaits needs the connection's lock.
func (x *exchange) appendTransferWaits(waits []listener.Wait) []listener.Wait {
	l := x.client.Slot.Limits()
	waits = appendWait(waits, slowBody, x.upload.waitStart(), l.BodyTimeout)
	return appendWait(waits, slowReader, x.download.waitStart(), l.WriteTimeout)
}
