package guard

import (
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

const (
	// Each connection may hold this much of a body outside the budget, so that
	// small requests go on when large ones have used it up.
	freeBodyBytes = 16 << 10
	// One source may hold this fraction of the budget.
	bodyShareDivisor = 4
)

// Pace is the answer to a request.
type Pace struct {
	// Refused requests get 429, and may be tried again after Wait.
	Refused bool
	// Wait, on a request that is not refused, is how long to hold it before
	// calling EndDelay and serving it.
	Wait time.Duration
}

// Request counts one request against the source's rate.
func (g *Guard) Request(now time.Time, s *Slot) Pace {
	pace, broken := g.pace(now, s)
	if l := broken; l != nil {
		g.Report(now, s.Offence(RequestFlood, Weight(l.ExcessScore), fmt.Sprintf("over %d requests in %s", l.Requests, limits.FormatDuration(l.RequestWindow))))
	}
	return pace
}

// pace also returns the limits, if the request is an offence against them.
func (g *Guard) pace(now time.Time, s *Slot) (_ Pace, broken *limits.Limits) {
	at := g.instant(now)
	l := g.limitsInMode(at, s)
	t := s.lockTraffic()
	if t == nil {
		return Pace{}, nil
	}
	defer t.mu.Unlock()
	requests := &t.requests
	most := l.Requests + int(float64(l.Requests)*l.RequestSlack)
	count := requests.count(at, l.RequestWindow)
	if count < l.Requests {
		requests.add(at, most)
		return Pace{}, nil
	}
	untilRoom := requests.stamps()[count-l.Requests] + l.RequestWindow - at + time.Millisecond
	if count >= most {
		return Pace{Refused: true, Wait: untilRoom}, l
	}
	if g.Observing() {
		requests.add(at, most)
		return Pace{}, nil
	}
	// A full queue is our shortage, not this source's offence.
	if g.delayed.Add(1) > int64(g.cfg.Limits.Host().DelayedRequests) {
		g.EndDelay()
		return Pace{Refused: true, Wait: untilRoom}, nil
	}
	requests.add(at, most)
	return Pace{Wait: min(untilRoom, l.RequestDelay)}, nil
}

// EndDelay frees a delayed request's place in the queue.
func (g *Guard) EndDelay() { g.delayed.Add(-1) }

// HoldBody charges n bytes of a request body to the budget, or reports that they do not fit.
func (g *Guard) HoldBody(s *Slot, n int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !s.held {
		return false
	}
	if budget := g.cfg.Limits.Host().BodyBytesInFlight; s.bodyBytes+n > freeBodyBytes {
		share := max(budget/bodyShareDivisor, s.limits.MaxBodyBytes)
		if g.bodyBytes+n > budget || s.class == ordinary && s.source.Value.bodyBytes+n > share {
			return false
		}
	}
	g.countBody(s, n)
	return true
}

// FreeBody returns bytes that HoldBody charged.
func (g *Guard) FreeBody(s *Slot, n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.held {
		g.countBody(s, -n)
	}
}

func (g *Guard) countBody(s *Slot, n int) {
	g.bodyBytes += n
	s.bodyBytes += n
	if s.source != nil {
		s.source.Value.bodyBytes += n
	}
}
