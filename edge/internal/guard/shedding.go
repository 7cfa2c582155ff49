package guard

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/fair"
)

func (g *Guard) lockedFull() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.full()
}

// full reports whether a stranger would find no slot.
func (g *Guard) full() bool {
	return g.live-g.liveReserved >= g.cfg.Limits.Host().Connections-g.reserve()
}

// NeedsRoom reports whether only a full host keeps addr out, and if so how many
// connections its subnet holds.
func (g *Guard) NeedsRoom(now time.Time, addr netip.Addr) (held int, ok bool) {
	if !g.lockedFull() {
		return 0, false
	}
	s := Slot{identity: g.identify(now, addr, false), opened: g.instant(now)}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.applyMode(&s)
	g.findEntries(&s)
	if s.subnet != nil {
		held = s.subnet.Pins()
	}
	return held, s.blocked == Admit && g.beforeTables(&s) == GlobalFull && g.withinLimits(&s) == Admit
}

// Sheddable reports whether closing the slot's connection would make room for a stranger.
func (g *Guard) Sheddable(s *Slot) bool { return g.SubnetConnections(s) > 0 }

// StandingOf is [Guard.Standing] for a client that has no slot yet.
func (g *Guard) StandingOf(now time.Time, addr netip.Addr) (fair.Key, fair.Class) {
	s := Slot{identity: g.identify(now, addr, false)}
	return g.Standing(now, &s, netip.Addr{})
}

// SubnetConnections returns how many connections the slot's subnet holds, or 0 if closing
// this one would make no room for a stranger.
func (g *Guard) SubnetConnections(s *Slot) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !s.counted() || s.reserved {
		return 0
	}
	return s.subnet.Pins()
}
