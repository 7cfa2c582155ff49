package guard

import (
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// Mode says how the guard's decisions are applied.
type Mode uint32

// The modes.
const (
	Normal Mode = iota
	// Observe decides and counts everything as usual, but lets everyone in.
	Observe
	// Attack gives strangers tighter limits.
	Attack
)

func (m Mode) String() string { return [...]string{"normal", "observe", "attack"}[m] }

// ParseMode is the inverse of String.
func ParseMode(name string) (Mode, error) {
	for _, m := range []Mode{Normal, Observe, Attack} {
		if m.String() == name {
			return m, nil
		}
	}
	return Normal, fmt.Errorf("unknown mode %.40q: use normal, observe or attack", name)
}

// SetMode takes effect at once, but a connection keeps the timeouts that it was admitted with.
func (g *Guard) SetMode(m Mode) { g.mode.Store(uint32(m)) }

// Mode returns the mode in force.
func (g *Guard) Mode() Mode { return Mode(g.mode.Load()) }

// Observing reports whether refusals are only to be reported.
func (g *Guard) Observing() bool { return g.Mode() == Observe }

func (g *Guard) applyMode(s *Slot) {
	if s.tightened = g.tightens(s.opened, s); s.tightened {
		s.limits = g.cfg.Limits.UnderAttack(s.addr)
	}
}

func (g *Guard) tightens(at time.Duration, s *Slot) bool {
	return g.Mode() == Attack && s.class == ordinary && !g.isKnown(at, s.key(), s.limits)
}

// limitsInMode follows the mode in force, since attack mode is meant above all
// for those who are already connected.
func (g *Guard) limitsInMode(at time.Duration, s *Slot) *limits.Limits {
	tightens := g.Mode() == Attack
	if tightens {
		g.mu.Lock()
		tightens = g.tightens(at, s)
		g.mu.Unlock()
	}
	switch {
	case tightens == s.tightened:
		return s.limits
	case tightens:
		return g.cfg.Limits.UnderAttack(s.addr)
	default:
		return g.cfg.Limits.For(s.addr)
	}
}
