package fair

import (
	"sync"
	"time"
)

// Pacer shares CPU time. It is dormant until a kind of work has used up its part. It is safe for concurrent use.
type Pacer struct {
	// Cores is that part. A quarter of a second's worth can be saved up.
	Cores float64

	mu sync.Mutex
	// debt is the time used beyond the part, as of at. typical is what the work costs each time.
	debt, typical time.Duration
	at            time.Time
	lines         lines
	sweptAt       time.Time
}

func (p *Pacer) overdrawn(now time.Time) bool {
	if now.After(p.at) {
		p.debt, p.at = max(0, p.debt-time.Duration(p.Cores*float64(min(now.Sub(p.at), time.Minute)))), now
	}
	return float64(p.debt) > p.Cores*float64(time.Second)/4
}

// Enter reports whether the work may begin at once. If not, call Join.
func (p *Pacer) Enter(now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.overdrawn(now) || p.lines.waiting() > 0 {
		return false
	}
	p.debt += p.typical
	return true
}

// Join puts work in line. Wait for its Turn, or call Leave.
func (p *Pacer) Join(place *Place) {
	p.mu.Lock()
	defer p.mu.Unlock()
	place.cost = p.typical
	p.lines.join(place)
}

// Leave gives up a place.
func (p *Pacer) Leave(place *Place) {
	p.mu.Lock()
	defer p.mu.Unlock()
	place.leave()
}

// Took notes what the work has cost once.
func (p *Pacer) Took(cost time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Time that the work spent waiting for a core is not its own.
	p.typical += (min(cost, 2*p.typical+time.Millisecond/10) - p.typical) / 32
}

// Tick gives out the turns that are due, and returns how many still wait.
func (p *Pacer) Tick(now time.Time) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.lines.waiting() > 0 && !p.overdrawn(now) {
		p.debt += p.typical
		p.lines.next(true).Turn <- true
	}
	if now.Sub(p.sweptAt) >= time.Second {
		p.sweptAt = now
		p.lines.sweep()
	}
	return p.lines.waiting()
}
