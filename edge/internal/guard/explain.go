package guard

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// Explanation is what the guard holds for and against an address.
type Explanation struct {
	// Verdict is what an attempt would get now.
	Verdict        Verdict
	Source, Subnet netip.Prefix
	Limits         *limits.Limits
	// Exempt addresses are not counted, so the figures below are zero.
	Exempt, Known bool
	// Banned is set even when an earlier check names the verdict.
	Banned bool
	Score  float64

	Connections, ConnectionCap, SubnetConnections int
	Attempts, AttemptCeiling, SubnetAttempts      int
}

// Explain looks up addr without counting an attempt.
func (g *Guard) Explain(now time.Time, addr netip.Addr) Explanation {
	s := Slot{identity: g.identify(now, addr, false), opened: g.instant(now)}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.applyMode(&s)
	at, l := s.opened, s.limits
	g.findEntries(&s)
	st := Explanation{
		Verdict: g.beforeTables(&s), Source: s.key(), Subnet: l.Subnet(s.addr), Limits: l,
		Banned: s.blocked == Banned || s.blocked == Blacklisted,
		Exempt: s.class == exempt, Known: g.isKnown(at, s.key(), l),
		ConnectionCap: g.connectionCap(&s), AttemptCeiling: s.attemptCeiling(1),
	}
	if st.Verdict == Admit {
		st.Verdict = g.withinLimits(&s)
	}
	if e := s.source; e != nil {
		drained := e.Value.reputation
		drained.drain(at, l)
		st.Score, st.Connections = drained.score, e.Pins()
		st.Attempts, st.AttemptCeiling = e.Value.attempts.count(at, l.AttemptWindow), s.attemptCeiling(e.Value.runAt(at, l))
	}
	if e := s.subnet; e != nil {
		st.SubnetConnections, st.SubnetAttempts = e.Pins(), e.Value.admissions.count(at, l.AttemptWindow)
	}
	return st
}

func (g *Guard) findEntries(s *Slot) {
	if s.class != exempt {
		s.source = g.sources.Find(s.key())
	}
	if s.class == ordinary {
		s.subnet = g.subnets(s.addr).Find(s.limits.Subnet(s.addr))
	}
}
