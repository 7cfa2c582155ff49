package web

import "time"

// A fast start buys at most this many timeouts of silence later. Socket buffers
// make a slow reader's progress arrive in large steps, so it must be more than one.
const mostCredit = 3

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

// waitStart returns when the wait would have begun had it been all of one piece,
// or zero if we are not waiting.
func (t *transfer) waitStart() time.Time {
	if t.waitingSince.IsZero() {
		return time.Time{}
	}
	return t.waitingSince.Add(-t.debt)
}
