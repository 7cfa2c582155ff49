package guard

import (
	"net/netip"
	"time"
)

// Memory is what one guard passes on to the next about a source.
type Memory struct {
	Source   netip.Prefix
	Score    float64 `json:",omitzero"`
	Goodwill float64 `json:",omitzero"`
	// Known sources were last useful this long Ago.
	Known bool          `json:",omitzero"`
	Ago   time.Duration `json:",omitzero"`
	// Visiting is how long it has had standing, or been earning it.
	Visiting time.Duration `json:",omitzero"`
}

// Remember lists the scores, the goodwill, the standing and the known sources.
func (g *Guard) Remember(now time.Time) (memories []Memory) {
	at := g.instant(now)
	g.mu.Lock()
	defer g.mu.Unlock()
	for e := range g.sources.All {
		r := e.Value.reputation
		r.drain(at, g.cfg.Limits.For(e.Key.Addr()))
		if goodwill := e.Value.goodwillAt(at); r.score > 0 || goodwill >= 1 {
			memories = append(memories, Memory{Source: e.Key, Score: r.score, Goodwill: goodwill})
		}
	}
	for e := range g.visitors.All {
		if e.Value.since < at {
			memories = append(memories, Memory{Source: e.Key, Visiting: at - e.Value.since, Ago: at - e.Seen})
		}
	}
	for e := range g.known.All {
		memories = append(memories, Memory{Source: e.Key, Known: true, Ago: at - e.Seen})
	}
	return memories
}

// Recall takes in what another guard remembered.
func (g *Guard) Recall(now time.Time, memories []Memory) {
	at := g.instant(now)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range memories {
		switch l := g.cfg.Limits.For(m.Source.Addr()); {
		case !m.Source.IsValid() || m.Source != l.Source(m.Source.Addr()):
		case m.Visiting > 0:
			g.visitors.Obtain(m.Source, at-m.Ago).Value.since = at - m.Visiting
		case m.Known:
			g.known.Obtain(m.Source, at-m.Ago)
			g.cfg.OnKnown(m.Source, now.Add(l.KnownFor-m.Ago))
		default:
			if e := g.sources.Obtain(m.Source, at); e != nil {
				e.Value.score, e.Value.drainedAt = m.Score, at
				e.Value.setGoodwill(at, m.Goodwill)
			}
		}
	}
}

// Inherit takes a slot, whatever the limits, for a connection that another guard admitted. Give it back with Undo.
func (g *Guard) Inherit(now time.Time, addr netip.Addr) *Slot {
	s := &Slot{identity: g.identify(now, addr, false), opened: g.instant(now), unmetered: true}
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.class != exempt {
		s.source = g.sources.Obtain(s.key(), s.opened)
	}
	if s.class == ordinary {
		s.subnet = g.subnets(s.addr).Obtain(s.limits.Subnet(s.addr), s.opened)
	}
	g.take(s)
	return s
}
