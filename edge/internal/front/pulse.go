package front

import (
	"sync/atomic"
	"time"
)

const (
	// A round this late spoils round-trip samples.
	lateAfter = watchEvery + 150*time.Millisecond
	// A round this late means that we were paused, not that clients were slow.
	pausedAfter = 2 * time.Second
)

// pulse records when the watchdog last ran, last ran late, and last came back
// from a pause, which is how we notice that our own process was held up.
type pulse struct{ last, late, resumed atomic.Pointer[time.Time] }

// beat returns when the last pause ended, or zero.
func (p *pulse) beat(now time.Time) (resumedAt time.Time) {
	// The marks go first, so that no reader sees a fresh beat without them.
	if p.missing(now, lateAfter) {
		p.late.Store(&now)
	}
	if p.missing(now, pausedAfter) {
		p.resumed.Store(&now)
	}
	p.last.Store(&now)
	if resumed := p.resumed.Load(); resumed != nil {
		return *resumed
	}
	return time.Time{}
}

func (p *pulse) missing(now time.Time, gap time.Duration) bool {
	last := p.last.Load()
	return last != nil && now.Sub(*last) > gap
}

func (p *pulse) stalledSince(since, now time.Time) bool {
	return p.missing(now, lateAfter) || markedAfter(&p.late, since)
}

func (p *pulse) pausedSince(since, now time.Time) bool {
	return p.missing(now, pausedAfter) || markedAfter(&p.resumed, since)
}

func markedAfter(mark *atomic.Pointer[time.Time], since time.Time) bool {
	at := mark.Load()
	return at != nil && at.After(since)
}

// noticePause warns the guard of the attempts that have queued up during a pause.
func (s *Server) noticePause(now time.Time) {
	if s.pulse.missing(now, pausedAfter) {
		s.Guard.Resume(now)
	}
}
