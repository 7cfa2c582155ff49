package front

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

var errOverBudget = errors.New("too many request bodies in flight")

// requestBody is an exchange in its role as the body that the upstream reads.
type requestBody exchange

func (b *requestBody) Read(p []byte) (int, error) {
	x, s, l := (*exchange)(b), b.conn.server, b.who.slot.Limits()
	n, err := x.timed(&x.upload, l.BodyTimeout, func() (int, error) { return x.request.Body.Read(p) })
	if errors.Is(err, io.EOF) {
		delete(x.request.Trailer, verdictHeader)
	}
	// Bytes are charged as they arrive, so declaring a large body reserves nothing.
	held := n
	if s.upstreamStreams {
		held = 0
	}
	fits := held == 0 || s.Guard.HoldBody(&x.who.slot, held)
	if !fits && !x.who.ended.Load() {
		s.Counters.OverBudget.Add(1)
		x.who.record(time.Now(), journal.Refused, "body-budget")
	}

	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	if !fits {
		x.refusal = http.StatusServiceUnavailable
		return 0, errOverBudget
	}
	x.bodyBytes, x.heldBytes, x.bodyDone = x.bodyBytes+n, x.heldBytes+held, err != nil
	if l.MaxBodyBytes > 0 && x.bodyBytes > l.MaxBodyBytes && !s.Guard.Observing() {
		x.refusal = http.StatusRequestEntityTooLarge
		return 0, &http.MaxBytesError{Limit: int64(l.MaxBodyBytes)}
	}
	return n, err
}

// Close leaves the rest of the body to net/http, which drains it under the watchdog's eye.
func (b *requestBody) Close() error { return nil }
