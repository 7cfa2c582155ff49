package guard

import (
	"net/netip"
	"time"
)

// LoggedIn makes a source known, since another server has accepted its credentials.
func (g *Guard) LoggedIn(now time.Time, addr netip.Addr) {
	id, at := g.identify(now, addr, false), g.instant(now)
	g.mu.Lock()
	defer g.mu.Unlock()
	if l := id.limits; id.class == ordinary {
		if known := &g.known.Obtain(id.key(), at).Value; at >= known.announceAt {
			known.announceAt = at + l.KnownFor/10
			g.cfg.OnKnown(id.key(), g.cfg.Start.Add(known.announceAt+l.KnownFor))
		}
	}
}
