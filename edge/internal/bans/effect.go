package bans

import (
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

// Credit adds dropped packets to every running ban that covers addr, and returns those bans. No feed hears of it.
func (t *Table) Credit(now time.Time, addr netip.Addr, packets uint64) (credited []Ban) {
	t.mu.Lock()
	defer t.mu.Unlock()
	credit := func(b *Ban) {
		if b.Running(now) {
			b.Effect.Dropped, b.Effect.LastDropped = b.Effect.Dropped+packets, now
			credited = append(credited, *b)
		}
	}
	for i := range t.origins {
		for r := range cidr.Covering(&t.origins[i].byPrefix, cidr.Single(addr)) {
			if credit(&r.Ban); r.Origin == Manual {
				for j := range t.outlasted[r.Prefix] {
					credit(&t.outlasted[r.Prefix][j])
				}
			}
		}
	}
	return credited
}

// Newest returns the latest running bans, latest first, and copies no others.
func (t *Table) Newest(now time.Time, most int) []Ban {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var latest []*Ban
	for i := range t.origins {
		// New bans tend to lie at the heap's end, and once they are found the rest take one comparison each.
		for _, r := range slices.Backward(t.origins[i].current) {
			if len(latest) == most && !r.Since.After(latest[most-1].Since) || !r.Running(now) {
				continue
			}
			at, _ := slices.BinarySearchFunc(latest, r.Since, func(b *Ban, since time.Time) int { return since.Compare(b.Since) })
			latest = slices.Insert(latest[:min(len(latest), most-1)], at, &r.Ban)
		}
	}
	found := make([]Ban, len(latest))
	for i, b := range latest {
		found[i] = *b
	}
	return found
}
