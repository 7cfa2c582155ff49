package web

import (
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
)

var errOverBudget = errors.New("too many request bodies in flight")

// requestBody is an exchange in its role as the body that the upstream reads.
type requestBody exchange

func (b *requestBody) Read(p []byte) (int, error) {
	x, s := (*exchange)(b), b.conn.server
	n, err := x.readBody(p)
	// Bytes are charged as they arrive, so declaring a large body reserves nothing.
	held := n
	if s.proxy != nil || x.site != nil {
		held = 0
	}
	fits := held == 0 || s.Guard.HoldBody(&x.client.Slot, held)
	// A QUIC connection closes a moment after its slot is freed, and that is no lack of memory.
	if !fits && x.client.Ended() {
		x.stream.reset()
		return 0, net.ErrClosed
	}
	if !fits {
		s.Journal.Totals.OverBudget.Add(1)
		x.client.Record(time.Now(), events.Refused, "body-budget")
	}

	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	if !fits {
		x.refusal.Store(http.StatusServiceUnavailable)
		return 0, errOverBudget
	}
	x.bodyBytes, x.heldBytes = x.bodyBytes+n, x.heldBytes+held
	if x.maxBodyBytes > 0 && x.bodyBytes > x.maxBodyBytes {
		x.refusal.Store(http.StatusRequestEntityTooLarge)
		return 0, &http.MaxBytesError{Limit: int64(x.maxBodyBytes)}
	}
	return n, err
}

func (x *exchange) readBody(p []byte) (n int, err error) {
	x.reading <- struct{}{}
	defer func() { <-x.reading }()
	if x.bodyErr != nil {
		return 0, x.bodyErr
	}
	if x.expects {
		x.expects = false
		_ = x.send(part{status: http.StatusContinue}) // The read fails too.
	}
	n, x.bodyErr = x.timed(&x.upload, x.client.Slot.Limits().BodyTimeout, func() (int, error) { return x.stream.readBody(p) })
	if errors.Is(x.bodyErr, io.EOF) {
		x.request.Trailer.Delete(verdictHeader)
		x.conn.mu.Lock()
		defer x.conn.mu.Unlock()
		x.bodyDone, x.bodyDoneAt = true, time.Now()
	}
	return n, x.bodyErr
}

func (x *exchange) uploading() bool {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	return !x.bodyDone
}

// discardBody reads what the upstream has left of the body, and reports whether that ended in order.
func (x *exchange) discardBody() bool {
	if x.request.ContentLength == 0 || !x.uploading() {
		return true
	}
	for buffer := make([]byte, heldBack); ; {
		if _, err := x.readBody(buffer); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}
