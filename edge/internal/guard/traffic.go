package guard

import (
	"sync"
	"time"
)

// traffic is the part of a source that each of its requests changes. It has
// its own lock, which may be taken under the guard's, and never the reverse.
type traffic struct {
	mu           sync.Mutex
	requests     window
	goodwill     goodwill
	browserUntil time.Duration
}

// lockTraffic returns the source's traffic, locked, or nil if the slot is not counted.
func (s *Slot) lockTraffic() *traffic {
	if s.class != ordinary || s.source == nil {
		return nil
	}
	t := &s.source.Value.traffic
	if t.mu.Lock(); !s.held {
		t.mu.Unlock()
		return nil
	}
	return t
}

// settle notes that, until then, a success on the slot can change nothing but goodwill.
func (s *Slot) settle(until time.Duration) {
	if t := s.lockTraffic(); t != nil {
		defer t.mu.Unlock()
		s.settledUntil = until
	}
}

// noteAnswer counts an answer, unless it reports that the guard's tables must hear of it.
func (s *Slot) noteAnswer(at time.Duration, success bool) (counted bool) {
	t := s.lockTraffic()
	if t == nil {
		return true
	}
	defer t.mu.Unlock()
	if s.answered = true; !success {
		return true
	}
	settled := at < s.settledUntil
	if settled {
		t.goodwill.add(at, 1)
	}
	return settled
}

func (t *traffic) countRequests(at, span time.Duration) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.requests.count(at, span)
}

// emptyWindows needs the guard's lock.
func (s *source) emptyWindows() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.attempts, s.requests = s.attempts.emptied(), s.requests.emptied()
}

// forgetTraffic leaves the lock alone, since a request on a released slot may still take it.
func (t *traffic) forgetTraffic() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests, t.goodwill, t.browserUntil = t.requests.emptied(), goodwill{}, 0
}

func (t *traffic) mayBeBrowser(at time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return at < t.browserUntil
}

// addGoodwill reports whether there was enough for a change that is negative.
func (t *traffic) addGoodwill(at time.Duration, change float64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.goodwill.add(at, change)
}

func (t *traffic) goodwillAt(at time.Duration) float64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.goodwill.add(at, 0)
	return t.goodwill.amount
}

func (t *traffic) setGoodwill(at time.Duration, amount float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.goodwill = goodwill{amount, at}
}
