package rank

import (
	"sync"
	"time"
)

const beat = 100 * time.Millisecond

// pauseDetector notices when our own process stands still, by a timer that fires late.
type pauseDetector struct {
	mu      sync.Mutex
	timer   *time.Timer // nil once stopped
	last    time.Time
	stalled bool
}

func detectPauses() *pauseDetector {
	p := &pauseDetector{last: time.Now()}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(beat, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.timer != nil {
			p.check(time.Now())
			p.timer.Reset(beat)
		}
	})
	return p
}

func (p *pauseDetector) check(now time.Time) {
	p.stalled, p.last = p.stalled || now.Sub(p.last) > 2*beat, now
}

func (p *pauseDetector) stop() (stalled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Stop()
	p.timer = nil
	p.check(time.Now())
	return p.stalled
}
