package guard

import (
	"math"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/fair"
)

const (
	// Pressure is noticed a few seconds late, so a visitor must have come this long before.
	beforeOnset = 8 * time.Second
	// A paid request gives standing for this long.
	paidFor = time.Minute
	// Standing is lost while the upstream's time that a source has used under pressure is over heavyUse. Each request counts as leastUse or more.
	heavyUse, leastUse, useHalfLife = 90 * time.Second, 100 * time.Millisecond, 30 * time.Second

	never = time.Duration(math.MaxInt64)
)

// visitor is a source that has been served well, or has done work.
type visitor struct {
	// since is its first good request while nothing was scarce.
	since, paidUntil time.Duration
	used, usedAt     time.Duration
}

// SetPressure says whether anything is scarce. No one gains standing by time meanwhile.
func (g *Guard) SetPressure(now time.Time, on bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !on {
		g.onset = never
	} else if g.onset == never {
		g.onset = g.instant(now)
	}
}

// visitorAt returns nil for a source that has no entry, unless it is to get one.
func (g *Guard) visitorAt(at time.Duration, source netip.Prefix, create bool) *visitor {
	old := g.visitors.Find(source)
	fresh := old == nil || at-old.Seen > g.cfg.Limits.For(source.Addr()).KnownFor
	// A crowd that comes under pressure must not push earlier visitors out.
	if fresh && !create || old == nil && g.onset != never && g.visitors.Len() >= g.cfg.Limits.Host().Sources {
		return nil
	}
	v := &g.visitors.Obtain(source, at).Value
	if fresh {
		*v = visitor{since: never}
	}
	return v
}

// noteVisit needs the lock.
func (g *Guard) noteVisit(at time.Duration, s *Slot, paid bool) {
	calm := g.onset == never
	// Once a second is enough for a busy connection.
	if !paid && at < s.visitedUntil {
		return
	}
	s.visitedUntil = at + time.Second
	if v := g.visitorAt(at, s.source.Key, calm || paid); v != nil {
		if calm {
			v.since = min(v.since, at)
		}
		if paid {
			v.paidUntil = at + paidFor
		}
	}
}

func (v *visitor) use(at, more time.Duration) time.Duration {
	if elapsed := at - v.usedAt; elapsed > 0 {
		v.used, v.usedAt = time.Duration(float64(v.used)*math.Exp2(-float64(elapsed)/float64(useHalfLife))), at
	}
	v.used += more
	return v.used
}

// Standing returns a client's place among those who compete. passFor is invalid, or the address that
// a pass was given to: whoever shows that pass draws on that address's share.
func (g *Guard) Standing(now time.Time, s *Slot, passFor netip.Addr) (fair.Key, fair.Class) {
	at, own := g.instant(now), fair.KeyOf(s.limits.Subnet(s.addr), s.Source())
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.class == exempt {
		return own, fair.Allowed
	}
	if passFor.IsValid() {
		l := g.cfg.Limits.For(passFor)
		if v := g.visitorAt(at, l.Source(passFor), true); v == nil || v.use(at, 0) < heavyUse {
			return fair.KeyOf(l.Subnet(passFor), l.Source(passFor)), fair.Established
		}
	}
	if s.class == ordinary && g.established(at, s.Source()) && (!s.counted() || s.source.Value.score < s.limits.OffenceScore) {
		return own, fair.Established
	}
	return own, fair.Stranger
}

func (g *Guard) established(at time.Duration, source netip.Prefix) bool {
	v := g.visitorAt(at, source, false)
	return v != nil && (v.since <= min(at, g.onset)-beforeOnset || at < v.paidUntil) && v.use(at, 0) < heavyUse
}

// Charge counts a request of an established source against its standing.
func (g *Guard) Charge(now time.Time, source netip.Prefix, cost time.Duration) {
	at := g.instant(now)
	g.mu.Lock()
	defer g.mu.Unlock()
	if v := g.visitorAt(at, source, false); v != nil {
		v.use(at, max(cost, leastUse))
	}
}
