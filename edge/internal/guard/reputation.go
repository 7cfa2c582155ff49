package guard

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// A source counts as a browser on someone else's page for this long after such a request.
const browserMemory = time.Minute

type reputation struct {
	score     float64
	drainedAt time.Duration
	// offences are the latest behind the score.
	offences []control.Evidence
	// stalls counts connections that keep us waiting, and halts those of them that keep the score from draining.
	stalls, halts int
	credits       int

	// shookHandsAt is when the source last finished a handshake.
	shookHandsAt time.Duration
	holdingRun   int
	// shrunkUntil is when the last waived timeout will have been worked off.
	shrunkUntil time.Duration
}

func (r *reputation) drain(at time.Duration, l *limits.Limits) {
	if r.halts > 0 {
		return
	}
	seconds := max(0, at-r.drainedAt).Truncate(time.Second)
	r.score = max(0, r.score-l.ScoreDrain*seconds.Seconds())
	if r.drainedAt += seconds; r.score == 0 {
		r.drainedAt = at
	}
}

func (s *source) forgive() {
	s.score, s.run, s.refusals, s.holdingRun, s.shrunkUntil, s.offences = 0, 0, 0, 0, 0, nil
	s.emptyWindows()
}

// counted reports whether what happens on the slot counts for or against its source.
// Once a slot is released, its entry may be someone else's.
func (s *Slot) counted() bool { return s.held && s.class == ordinary }

// Stall notes that the connection has kept us waiting since then. The score does
// not drain meanwhile, although with lenient limits only for a request that drips.
func (g *Guard) Stall(since time.Time, s *Slot, drips bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.counted() && !s.stalled {
		s.source.Value.drain(g.instant(since), s.limits)
		s.source.Value.stalls++
		if s.stalled, s.halting = true, drips || !s.limits.Lenient; s.halting {
			s.source.Value.halts++
		}
	}
}

// Unstall notes that the wait is over.
func (g *Guard) Unstall(now time.Time, s *Slot) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unstall(g.instant(now), s)
}

func (g *Guard) unstall(at time.Duration, s *Slot) {
	if s.stalled {
		if s.source.Value.stalls--; s.halting {
			s.source.Value.halts--
			s.source.Value.drainedAt = at
		}
		s.stalled = false
	}
}

// MaybeBrowser notes something that any web page can make a browser do. Its
// owner may be innocent, so a ban that follows is soft.
func (g *Guard) MaybeBrowser(now time.Time, s *Slot) {
	if t := s.lockTraffic(); t != nil {
		defer t.mu.Unlock()
		t.browserUntil = g.instant(now) + browserMemory
	}
}

// Paid rewards a request that carried valid work: the connection's attempt is
// struck from the source's and the subnet's windows, once.
func (g *Guard) Paid(now time.Time, s *Slot) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.counted() {
		s.refund()
		g.credit(g.instant(now), s, true)
	}
}

func (s *Slot) refund() {
	if s.limits.Refunds && !s.refunded {
		s.source.Value.attempts.takeBack(s.sourceStamp)
		s.subnet.Value.admissions.takeBack(s.subnetStamp)
		s.refunded = true
	}
}

// Served notes a request that the upstream answered, where the limits say that
// this counts. Its connection was useful whatever the answer, but only success
// makes the source known, and with lenient limits earns what a paid request does.
func (g *Guard) Served(now time.Time, s *Slot, success bool) {
	at := g.instant(now)
	if !s.limits.ServedCounts || s.noteAnswer(at, success) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.counted() {
		if s.limits.Lenient {
			s.refund()
		}
		if g.credit(at, s, false); s.limits.KnownAfter == 0 || g.isKnown(at, s.source.Key, s.limits) {
			s.settle(s.visitedUntil)
		}
	}
}

func (g *Guard) credit(at time.Duration, s *Slot, paid bool) {
	g.noteVisit(at, s, paid)
	src, l := &s.source.Value, s.limits
	src.credits++
	src.addGoodwill(at, 1)
	if l.KnownAfter > 0 && (src.credits >= l.KnownAfter || g.isKnown(at, s.source.Key, l)) {
		src.credits = 0
		g.markKnown(at, s.source.Key, l)
	}
}

// LoggedIn makes a source known, since another server has accepted its credentials.
func (g *Guard) LoggedIn(now time.Time, addr netip.Addr) {
	id, at := g.identify(now, addr, false), g.instant(now)
	g.mu.Lock()
	defer g.mu.Unlock()
	if id.class == ordinary {
		g.markKnown(at, id.key(), id.limits)
	}
}

func (g *Guard) markKnown(at time.Duration, key netip.Prefix, l *limits.Limits) {
	if known := &g.known.Obtain(key, at).Value; at >= known.announceAt {
		known.announceAt = at + l.KnownFor/10
		g.cfg.OnKnown(key, g.cfg.Start.Add(known.announceAt+l.KnownFor))
	}
}

func (g *Guard) isKnown(at time.Duration, key netip.Prefix, l *limits.Limits) bool {
	e := g.known.Find(key)
	return e != nil && at-e.Seen <= l.KnownFor
}

// ProtocolError counts an error on the connection, and reports whether it has
// now made too many and must close.
func (g *Guard) ProtocolError(now time.Time, s *Slot) (tooMany bool) {
	at := g.instant(now)
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.errors == 0 || at-s.errorsSince >= s.limits.ErrorWindow {
		s.errors, s.errorsSince = 0, at
	}
	s.errors++
	return s.errors >= s.limits.ErrorsPerConnection
}
