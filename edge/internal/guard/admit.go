package guard

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/bounded"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// Slot is one connection's share of the global, source and subnet caps. Admit
// fills it in, and the caller keeps it for the life of the connection.
type Slot struct {
	caller
	// Both are nil for an exempt caller, and subnet for a relay too.
	source *bounded.Entry[source]
	subnet *bounded.Entry[subnet]

	// granted never changes after the verdict, so it can be read without the lock.
	granted bool

	opened, sourceStamp, subnetStamp time.Duration
	held, reserved, guest            bool
	useful, refunded, stalled        bool
	// unmetered means that it counts as no attempt, and tightened that its limits are attack mode's.
	unmetered, tightened bool

	errors      int
	errorsSince time.Duration
	bodyBytes   int
}

// Addr returns the client's address.
func (s *Slot) Addr() netip.Addr { return s.addr }

// Limits returns the limits of the client's network.
func (s *Slot) Limits() *limits.Limits { return s.limits }

// Held reports whether the attempt that filled in the slot may go ahead.
func (s *Slot) Held() bool { return s.granted }

// Admit judges a connection attempt from addr, whose handshake has proven the
// address. The slot is held on the verdict Admit, and while observing on most others.
func (g *Guard) Admit(now time.Time, addr netip.Addr, slot *Slot) Verdict {
	return g.judge(now, g.identify(now, addr, false), false, slot)
}

// AdmitProxied is Admit for a connection whose client a trusted proxy has named.
func (g *Guard) AdmitProxied(now time.Time, addr netip.Addr, slot *Slot) Verdict {
	return g.judge(now, g.identify(now, addr, true), false, slot)
}

// AdmitGuest is for what is not a connection of ours: a request that a proxy
// forwards, which is hearsay, or another server's socket. A guest counts toward
// its source's and subnet's connections only, and makes no attempt.
func (g *Guard) AdmitGuest(now time.Time, addr netip.Addr, hearsay bool, slot *Slot) Verdict {
	return g.judge(now, g.identify(now, addr, hearsay), true, slot)
}

// Resume notes that our own process was paused. The attempts that queued up
// meanwhile now arrive together, so for a moment none is counted.
func (g *Guard) Resume(now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.backlogUntil = g.instant(now) + time.Second
}

func (g *Guard) judge(now time.Time, c caller, guest bool, s *Slot) Verdict {
	*s = Slot{caller: c, opened: g.instant(now), guest: guest}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.applyMode(s)
	s.unmetered = guest || s.opened < g.backlogUntil
	s.useful, s.refunded = s.unmetered, s.unmetered
	verdict := g.admit(now, s)
	g.counts.Verdicts[verdict]++
	// Even an observer must not run out of descriptors.
	if verdict != Admit && verdict != GlobalFull && g.Observing() && (guest || !g.full()) {
		s.class, s.source, s.subnet, s.reserved = exempt, nil, nil, false
		g.take(s)
	}
	return verdict
}

func (g *Guard) admit(now time.Time, s *Slot) Verdict {
	at, l := s.opened, s.limits
	if v := g.beforeTables(s); v != Admit {
		return v
	}
	if s.class == exempt {
		g.take(s)
		return Admit
	}
	if s.source = g.sources.Obtain(s.key(), at); s.source == nil {
		return TableFull
	}
	if s.class == ordinary {
		if s.subnet = g.subnets(s.addr).Obtain(l.Subnet(s.addr), at); s.subnet == nil {
			return TableFull
		}
	}
	verdict := g.withinLimits(s)
	if verdict == Admit {
		g.take(s)
	}
	if s.unmetered {
		return verdict
	}

	src := &s.source.Value
	src.run, src.lastAttempt = src.runAt(at, l), at
	// Where work earns refunds, a client that merely found no room keeps a clean record.
	if verdict == Admit || verdict == Rate || !l.Refunds {
		s.sourceStamp = src.attempts.add(at, s.attemptCeiling(1)+1)
	}
	if verdict == Rate && s.class == ordinary {
		reason := fmt.Sprintf("connection flood: over %d attempts in %v", s.attemptCeiling(src.run), l.AttemptWindow)
		g.convict(now, s, bans.Charge{Reason: reason, LeastRung: 1})
	}
	if verdict == AddressFull && s.class == ordinary && src.knock(at, l) > l.KnocksPerSource {
		reason := fmt.Sprintf("connection flood: over %d refused attempts in %v", l.KnocksPerSource, l.AttemptWindow)
		g.convict(now, s, bans.Charge{Reason: reason, LeastRung: 1})
		return Rate
	}
	return verdict
}

func (s *source) knock(at time.Duration, l *limits.Limits) int {
	if at-s.knocksSince > l.AttemptWindow {
		s.knocks, s.knocksSince = 0, at
	}
	s.knocks++
	return s.knocks
}

// beforeTables makes the checks that need no entry for the source.
func (g *Guard) beforeTables(s *Slot) Verdict {
	if s.guest || s.barred == Invalid || s.barred == Blacklisted {
		return s.barred
	}
	s.reserved = g.full()
	if s.reserved && !g.mayUseReserve(s) {
		return GlobalFull
	}
	return s.barred
}

func (g *Guard) mayUseReserve(s *Slot) bool {
	if g.liveReserved >= g.reserve() {
		return false
	}
	if s.class != ordinary {
		return true
	}
	sub := g.subnets(s.addr).Find(s.limits.Subnet(s.addr))
	return g.isKnown(s.opened, s.key(), s.limits) && (sub == nil || sub.Value.liveReserved < g.reservePerSubnet())
}

// withinLimits judges one more attempt without recording it. A missing entry
// stands for a source or subnet that has done nothing yet.
func (g *Guard) withinLimits(s *Slot) Verdict {
	at, l := s.opened, s.limits
	if e := s.source; e != nil {
		if !s.unmetered && e.Value.attempts.count(at, l.AttemptWindow)+1 > s.attemptCeiling(e.Value.runAt(at, l)) {
			return Rate
		}
		if e.Pins() >= g.connectionCap(s) {
			return AddressFull
		}
	}
	if e := s.subnet; e != nil {
		if !s.unmetered && e.Value.admissions.count(at, l.AttemptWindow) >= l.AttemptsPerSubnet {
			return SubnetRate
		}
		if e.Pins() >= l.ConnectionsPerSubnet {
			return SubnetFull
		}
	}
	return Admit
}

// runAt returns the length of the source's burst if it made an attempt now.
func (s *source) runAt(at time.Duration, l *limits.Limits) int {
	if at-s.lastAttempt < l.BurstGap {
		return s.run + 1
	}
	return 1
}

func (c *caller) attemptCeiling(run int) int {
	switch l := c.limits; {
	case c.class == relay:
		return l.AttemptsPerProxy
	case run >= l.BurstRun:
		return max(1, l.AttemptsPerSource/l.BurstDivisor)
	default:
		return l.AttemptsPerSource
	}
}

func (g *Guard) connectionCap(s *Slot) int {
	l := s.limits
	limit := l.ConnectionsPerSource
	if s.class == relay {
		limit = l.ConnectionsPerProxy
	}
	if l.Tighten && float64(g.live+1)/float64(g.cfg.Limits.Host().Connections) > l.TightenAbove && !g.isKnown(s.opened, s.key(), l) {
		limit = max(1, int(float64(limit)*l.TightenFactor))
	}
	if s.source != nil {
		limit = s.source.Value.lessWaivers(s.opened, limit)
	}
	return limit
}

func (g *Guard) take(s *Slot) {
	s.held, s.granted = true, true
	g.countLive(s, 1)
	if s.source != nil {
		g.sources.Pin(s.source)
	}
	if s.subnet != nil {
		g.subnets(s.addr).Pin(s.subnet)
		if !s.unmetered {
			s.subnetStamp = s.subnet.Value.admissions.add(s.opened, s.limits.AttemptsPerSubnet)
		}
	}
}

func (g *Guard) countLive(s *Slot, change int) {
	if s.guest {
		return
	}
	if g.live += change; !s.reserved {
		return
	}
	g.liveReserved += change
	if s.subnet != nil {
		s.subnet.Value.liveReserved += change
	}
}

// Release gives back the slot of a closed connection. One that was short-lived
// and did nothing useful costs its source an attempt. Further calls do nothing.
func (g *Guard) Release(now time.Time, s *Slot) { g.release(g.instant(now), s, true) }

// Undo is Release without the penalty, for a connection that we ourselves gave up.
func (g *Guard) Undo(now time.Time, s *Slot) { g.release(g.instant(now), s, false) }

func (g *Guard) release(at time.Duration, s *Slot, penalise bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !s.held {
		return
	}
	g.unstall(at, s)
	g.countBody(s, -s.bodyBytes)
	g.countLive(s, -1)
	s.held = false
	if s.source != nil {
		if penalise && s.class == ordinary && !s.useful && at-s.opened < s.limits.ShortLived {
			s.source.Value.attempts.add(at, s.attemptCeiling(1)+1)
		}
		s.source.Seen = at
		g.sources.Unpin(s.source)
	}
	if s.subnet != nil {
		g.subnets(s.addr).Unpin(s.subnet)
	}
}
