package guard

import (
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

const (
	// Each offence that is waived or paid for costs its source one connection, and they are worked off one per period.
	waiverPeriod = 10 * time.Second
	// However many there are, a source keeps this fraction of its connections.
	waiverFloorDivisor = 8
)

// Waive notes a timeout that a lossy or dead path excuses. A peer can feign
// loss, so it gets fewer connections for a while instead of a score.
func (g *Guard) Waive(now time.Time, s *Slot) {
	at := g.instant(now)
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.counted() {
		s.source.Value.shrink(at, s.limits)
	}
}

func (r *reputation) shrink(at time.Duration, l *limits.Limits) {
	r.shrunkUntil = min(max(at, r.shrunkUntil)+waiverPeriod, at+time.Duration(l.ConnectionsPerSource)*waiverPeriod)
}

func (r *reputation) lessWaivers(at time.Duration, limit int) int {
	owed := int((max(0, r.shrunkUntil-at) + waiverPeriod - 1) / waiverPeriod)
	return max(limit-owed, limit/waiverFloorDivisor, 1)
}

// NoteDelayedReply records whether a handshake showed the client delaying its
// reply, and reports whether that has now happened often enough in a row to
// score. Slow phones do it too, so it never leaves the score within one offence of a ban.
func (g *Guard) NoteDelayedReply(now time.Time, s *Slot, holding bool) (scored bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !s.counted() {
		return false
	}
	r, l := &s.source.Value.reputation, s.limits
	// A busy client that has been served is slow, not hostile.
	if !holding || l.Lenient && g.isKnown(g.instant(now), s.source.Key, l) {
		r.holdingRun = 0
		return false
	}
	if r.holdingRun++; r.holdingRun < l.HoldingRun {
		return false
	}
	r.drain(g.instant(now), l)
	r.score = max(r.score, min(r.score+l.HoldingScore, l.ScoreLimit-l.OffenceScore-1))
	return true
}

// ShookHands notes that the connection's handshake has finished.
func (g *Guard) ShookHands(now time.Time, s *Slot) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.counted() {
		s.source.Value.shookHandsAt = g.instant(now)
	}
}

// ShookHandsSince reports whether another connection of the slot's source has finished its handshake since then.
func (g *Guard) ShookHandsSince(since time.Time, s *Slot) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return s.counted() && s.source.Value.shookHandsAt > g.instant(since)
}
