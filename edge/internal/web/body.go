package web

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
)

var errOverBudget = errors.New("too many request bodies in flight")

// requestBody is an exchange in its role as the body that the upstream reads.
type requestBody exchange

func (b *requestBody) Read(p []byte) (int, error) {
	x, s, l := (*exchange)(b), b.conn.server, b.client.Slot.Limits()
	n, err := x.timed(&x.upload, l.BodyTimeout, func() (int, error) { return x.request.Body.Read(p) })
	if errors.Is(err, io.EOF) {
		delete(x.request.Trailer, verdictHeader)
	}
	// Bytes are charged as they arrive, so declaring a large body reserves nothing.
	held := n
	if s.upstreamStreams {
		held = 0
	}
	fits := held == 0 || s.Guard.HoldBody(&x.client.Slot, held)
	if !fits && !x.client.Ended() {
		s.Journal.Totals.OverBudget.Add(1)
		x.client.Record(time.Now(), events.Refused, "body-budget")
	}

	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	if !fits {
		x.refusal = http.StatusServiceUnavailable
		return 0, errOverBudget
	}
	x.bodyBytes, x.heldBytes, x.bodyDone = x.bodyBytes+n, x.heldBytes+held, err != nil
	if x.maxBodyBytes > 0 && x.bodyBytes > x.maxBodyBytes {
		x.refusal = http.StatusRequestEntityTooLarge
		return 0, &http.MaxBytesError{Limit: int64(x.maxBodyBytes)}
	}
	return n, err
}

// Close leaves the rest of the body to net/http, which drains it under the watchdog.
func (b *requestBody) Close() error { return nil }
