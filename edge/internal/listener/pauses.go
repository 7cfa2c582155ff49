package listener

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

// pauseDetector notices that our own process was held up, from when the watchdog
// last ran, last ran late, and last came back from a pause.
type pauseDetector struct{ last, late, resumed atomic.Pointer[time.Time] }

// noteRound returns when the last pause ended, or zero.
func (p *pauseDetector) noteRound(now time.Time) (resumedAt time.Time) {
	// The marks go first, so that no reader sees a fresh round without them.
	if p.noRoundFor(now, lateAfter) {
		p.late.Store(&now)
	}
	if p.noRoundFor(now, pausedAfter) {
		p.resumed.Store(&now)
	}
	p.last.Store(&now)
	if resumed := p.resumed.Load(); resumed != nil {
		return *resumed
	}
	return time.Time{}
}

func (p *pauseDetector) noRoundFor(now time.Time, gap time.Duration) bool {
	last := p.last.Load()
	return last != nil && now.Sub(*last) > gap
}

func (p *pauseDetector) pausedSince(since, now time.Time) bool {
	return p.noRoundFor(now, pausedAfter) || markedAfter(&p.resumed, since)
}

func markedAfter(mark *atomic.Pointer[time.Time], since time.Time) bool {
	at := mark.Load()
	return at != nil && at.After(since)
}

// RanLateSince reports whether our own process has been held up, which spoils a measurement.
func (l *Listener) RanLateSince(since, now time.Time) bool {
	return l.pauses.noRoundFor(now, lateAfter) || markedAfter(&l.pauses.late, since)
}

// noticePause warns the guard of the attempts that have queued up during a pause.
func (l *Listener) noticePause(now time.Time) {
	if l.pauses.noRoundFor(now, pausedAfter) {
		l.Guard.Resume(now)
	}
}
