package web

import (
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
)

// A fast start buys at most this many timeouts of silence later. Socket buffers
// make a slow reader's progress arrive in large steps, so it must be more than one.
const mostCredit = 3

// While nothing is scarce, a handshake or a silent upload gets this many timeouts more.
const silentTimeouts = 3

// A connection with this many requests past their timeouts gets no extra time, unless it moves at this rate in all.
const manyLate, movingBytesPerSecond = 10, 1024

// transfer times a body or a response. Only time spent waiting for the client
// counts, so a slow upstream is never held against it.
type transfer struct {
	// debt is the waiting so far, less what the bytes moved have earned.
	debt         time.Duration
	waitingSince time.Time
}

func (t *transfer) begin(now time.Time) { t.waitingSince = now }

func (t *transfer) end(now time.Time, bytes, minBytesPerSecond int, timeout time.Duration) {
	t.debt += now.Sub(t.waitingSince)
	t.waitingSince = time.Time{}
	if minBytesPerSecond > 0 {
		earned := time.Duration(bytes) * time.Second / time.Duration(minBytesPerSecond)
		t.debt = max(t.debt-earned, -mostCredit*timeout)
	}
}

// appendWait adds the present wait, if there is one, as if all the waiting had been of one piece.
func (t *transfer) appendWait(waits []listener.Wait, rule guard.Rule, limit, grace time.Duration) []listener.Wait {
	if t.waitingSince.IsZero() {
		return waits
	}
	return append(waits, listener.Wait{Rule: rule, Harm: guard.Wasteful, Since: t.waitingSince.Add(-t.debt), Limit: limit, Grace: grace})
}
