package web

import (
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/message"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
	"github.com/hv-edge/hv-edge/edge/internal/sites"
)

// A browser sends about this many fields.
const usualFields = 20

// stream carries one request and its response in one version of HTTP.
type stream interface {
	readBody([]byte) (int, error)
	// send returns once the part has left, or is in the transport's hands.
	send(part) error
	// reset ends the request as failed. It never waits.
	reset()
}

// part is a piece of a response. One that has a status begins with a head.
type part struct {
	status  int
	header  message.Header
	data    []byte
	last    bool
	trailer message.Header
}

// exchange is one request and its response, as the upstream sees them.
type exchange struct {
	conn *conn
	// client is the connection's own, unless a proxy forwarded the request.
	client    *listener.Client
	request   message.Request
	stream    stream
	began     time.Time
	userAgent string
	// shared is set once another goroutine may hold on to the exchange past its end.
	shared atomic.Bool
	// refusal is the status that replaces the upstream's answer.
	refusal atomic.Int32
	// maxBodyBytes is zero if there is no limit.
	maxBodyBytes int
	// site is nil for the default upstream.
	site  *sites.Site
	trial rules.Trial
	// challenged means that a rule asks for a pass.
	challenged bool
	// queue is set while turn has a part in it.
	queue       *fair.Queue
	turn        fair.Request
	forwardedAt time.Time
	// own means that the edge answers, and not the upstream. decision and reason are for the access log.
	own              bool
	decision, reason string
	response
	// reading is held during a read of the body, which an upstream may do on another goroutine.
	reading chan struct{}
	// These are under reading. expects is set until the client has been asked for the body.
	expects bool
	bodyErr error

	// The rest is under the connection's lock.
	cancellation
	upload, download     transfer
	bodyBytes, heldBytes int
	bodyDone, finished   bool
	// socketSince is zero unless it holds one of the upstream sockets.
	socketSince, bodyDoneAt time.Time
	// duplex means a gRPC call that has been answered. Its client may be silent for as long as it likes.
	duplex bool
	// badVerdictAt is when the upstream's verdict went against this request.
	badVerdictAt time.Time
}

func (x *exchange) isForwarded() bool { return x.client != x.conn.Client }

var spareExchanges = sync.Pool{New: func() any {
	x := new(exchange)
	x.request.Header, x.header = make(message.Header, 0, usualFields), make(message.Header, 0, usualFields)
	return x
}}

// newExchange returns one whose request is to be filled in.
func newExchange() *exchange { return spareExchanges.Get().(*exchange) }

// recycle follows finish. It passes over an exchange that anything else may still refer to.
func (x *exchange) recycle() {
	in, out := x.request.Header, x.header
	if x.shared.Load() || cap(in) > 2*usualFields || cap(out) > 2*usualFields {
		return
	}
	clear(in)
	clear(out)
	*x = exchange{}
	x.request.Header, x.header = in[:0], out[:0]
	spareExchanges.Put(x)
}

// begin puts a request under the watchdog. Call serve, and then finish.
func (c *conn) begin(x *exchange, s stream) {
	r := &x.request
	// After a QUIC migration, the first address is still the one that is charged.
	r.RemoteAddr = c.remoteText
	x.conn, x.client, x.stream, x.began, x.userAgent = c, c.Client, s, time.Now(), r.Header.Get("User-Agent")
	if x.bodyDone = r.ContentLength == 0; !x.bodyDone {
		x.shared.Store(true)
		x.reading, r.Body = make(chan struct{}, 1), (*requestBody)(x)
		x.mayContinue = r.TakesInterim() && strings.EqualFold(r.Header.Get("Expect"), "100-continue")
		x.expects = x.mayContinue
	}
	if c.server.handedOver.Load() {
		c.retire(false)
	}
	c.server.Journal.Totals.Requests.Add(1)
	if x.refusal.Store(int32(c.server.findClient(x.began, x))); x.isForwarded() {
		x.shared.Store(true)
		x.client.Slot.Witness = x
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.exchanges, c.clues.sent = append(c.exchanges, x), ""; !x.isForwarded() && (c.socket == nil || !c.socket.Proxied || c.server.ProxyProtocol) {
		x.trial.Fingerprint = c.clues.fingerprint
	}
	x.cancelled = c.ctx.Err() != nil
}

func (x *exchange) finish() {
	c, now := x.conn, time.Now()
	c.mu.Lock()
	x.markCancelled()
	held := x.heldBytes
	x.finished, c.idleSince = true, now
	// The rest of a record may have been waiting for us to read it.
	if !c.recordSince.IsZero() {
		c.recordSince = now
	}
	c.exchanges = slices.DeleteFunc(c.exchanges, func(other *exchange) bool { return other == x })
	c.mu.Unlock()
	if held > 0 {
		c.server.Guard.FreeBody(&x.client.Slot, held)
	}
	if x.isForwarded() {
		x.client.Release(now)
	}
}

// Ending reports whether the request is over, or is being told of the verdict that
// banned its client. Aborting it could hit the next request on the proxy's connection.
func (x *exchange) Ending(now time.Time) bool {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	return x.finished || now.Sub(x.badVerdictAt) < listener.StallAfter
}

// Abort ends the request, and leaves its connection's other requests alone.
func (x *exchange) Abort(now time.Time, why string) {
	x.conn.mu.Lock()
	finished := x.finished
	x.finished = true
	x.conn.mu.Unlock()
	if finished {
		return
	}
	if x.client.Record(now, events.Closed, why); x.isForwarded() {
		x.client.Release(now)
	}
	x.stream.reset()
	x.cancel()
}

// timed runs one read or write under the watchdog.
func (x *exchange) timed(t *transfer, timeout time.Duration, move func() (int, error)) (int, error) {
	c := x.conn
	c.mu.Lock()
	finished := x.finished
	t.begin(time.Now())
	c.mu.Unlock()
	if finished {
		return 0, net.ErrClosed
	}
	n, err := move()
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	t.end(now, n, x.client.Slot.Limits().MinBytesPerSecond, timeout)
	c.movingUntil = now.Add(min(timeout, max(0, c.movingUntil.Sub(now))+time.Duration(n)*time.Second/movingBytesPerSecond))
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
	if x.finished {
		return waits
	}
	l, first := x.client.Slot.Limits(), len(waits)
	// On an idle host an upload may be as slow as it likes, but silent only for a while.
	if !x.duplex {
		waits = x.upload.appendWait(waits, slowBody, l.BodyTimeout, max(0, x.upload.debt)+silentTimeouts*l.BodyTimeout)
	}
	waits = x.download.appendWait(waits, slowReader, l.WriteTimeout, listener.PausedTimeouts*l.WriteTimeout)
	if l.Lenient && x.conn.protocol != http1 {
		for i := range waits[first:] {
			waits[first+i].Request = x
			x.shared.Store(true)
		}
	}
	return waits
}
