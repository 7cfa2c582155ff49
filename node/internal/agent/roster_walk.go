package agent

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// maxStaleSteps is how many steps in a row may come no nearer.
	maxStaleSteps = 7
	maxSteps      = 48

	// minSpread is among how many servers readers share their first step, so that no cache serves them all.
	minSpread = 6

	// noRadius sends a walk straight to the nearest server.
	noRadius = -1
	// leastRadius has it take one step outside the keepers first.
	leastRadius = -2
)

// Walk picks the servers to ask about one location, each once. It sees those
// that the roster learns of on the way. It is for one goroutine.
type Walk struct {
	// Ranks orders a reader's ties, for an item of that Size. A writer leaves it
	// nil, and goes where stock readers will look.
	Ranks *rank.Book
	Size  int

	roster   *Roster
	location wire.Hash
	radius   int
	asked    map[wire.Hash]bool
	answered []*Peer
	nearest  int // the best agreement of a server that answered
	last     int // the agreement of the latest step
	stale    int
}

// Walk starts just outside the radius, which is an agreement, or in the outermost
// ring. It moves inward a ring at a time, to meet caches first.
func (r *Roster) Walk(location wire.Hash, radius int) *Walk {
	return &Walk{roster: r, location: location, radius: radius, asked: map[wire.Hash]bool{}, nearest: -1, last: -1}
}

// Next returns the server to ask, or nil once no other can be responsible.
func (w *Walk) Next() *Peer {
	rings := map[int][]*Peer{}
	var agreements []int
	for _, p := range w.roster.Peers() {
		if agreement := wire.Agreement(p.Record.ID, w.location); !w.asked[p.Record.ID] {
			rings[agreement] = append(rings[agreement], p)
			agreements = append(agreements, agreement)
		}
	}
	if len(agreements) == 0 || w.stale >= maxStaleSteps || len(w.asked) >= maxSteps {
		return nil
	}
	slices.Sort(agreements)
	if len(w.asked) == 0 && w.radius != noRadius && w.Ranks != nil {
		return w.scatter(rings, agreements)
	}
	if w.last = w.ring(agreements); w.last < frontier(w.answered, w.location) {
		return nil
	}
	next := w.preferred(rings[w.last])
	w.asked[next.Record.ID] = true
	return next
}

// scatter draws a reader's first step from the ring just outside the radius. If that
// is small, the rings beyond it join in, and then those within.
func (w *Walk) scatter(rings map[int][]*Peer, agreements []int) *Peer {
	agreements = slices.Compact(agreements)
	radius := w.radius
	if radius == leastRadius {
		radius, w.radius = w.roster.Frontier(w.location), noRadius
	}
	outside, _ := slices.BinarySearch(agreements, radius)
	slices.Reverse(agreements[:outside])
	var pool []*Peer
	for _, agreement := range agreements {
		if len(pool) < minSpread {
			pool = append(pool, rings[agreement]...)
		}
	}
	if sound := slices.DeleteFunc(slices.Clone(pool), func(p *Peer) bool { return w.Ranks.Demoted(p.Record.ID) }); len(sound) > 0 {
		pool = sound
	}
	first := pool[rand.IntN(len(pool))]
	w.asked[first.Record.ID], w.last = true, wire.Agreement(first.Record.ID, w.location)
	return first
}

// ring picks among the sorted agreements of the servers not yet asked.
func (w *Walk) ring(agreements []int) int {
	if w.radius != noRadius {
		if outside, _ := slices.BinarySearch(agreements, w.radius); len(w.asked) == 0 {
			return agreements[max(0, outside-1)]
		}
		if inward, _ := slices.BinarySearch(agreements, w.last+1); inward < len(agreements) {
			return agreements[inward]
		}
		w.radius = noRadius
	}
	return agreements[len(agreements)-1]
}

// preferred picks among servers of equal agreement. Where more tie than hold a
// post, its keepers come first, so that no ranking can lead a reader past it.
func (w *Walk) preferred(tied []*Peer) *Peer {
	if w.Ranks == nil || w.Ranks.Off || len(tied) == 1 {
		return slices.MaxFunc(tied, func(a, b *Peer) int { return bytes.Compare(a.Record.ID[:], b.Record.ID[:]) })
	}
	keepers := w.roster.Keepers(w.location)
	if kept := slices.DeleteFunc(slices.Clone(tied), func(p *Peer) bool { return !slices.Contains(keepers, p.Record.ID) }); len(kept) > 0 {
		tied = kept
	}
	return slices.MinFunc(tied, func(a, b *Peer) int {
		x, y := a.Record.ID, b.Record.ID
		return cmp.Or(cmp.Compare(w.Ranks.Tier(x, w.Size), w.Ranks.Tier(y, w.Size)), cmp.Compare(w.tieBreak(x), w.tieBreak(y)))
	})
}

// tieBreak breaks ties evenly across locations, and alike for all readers of one, so
// that their demand meets at the same caches. Leading bytes would not do: they tie.
func (w *Walk) tieBreak(id wire.Hash) uint64 {
	const tail = len(id) - 8
	return binary.BigEndian.Uint64(id[tail:]) ^ binary.BigEndian.Uint64(w.location[tail:])
}

// Answered records that a server did. One that failed does not count as a
// stale step, so that a few dead servers cannot hide the live ones.
func (w *Walk) Answered(p *Peer) {
	w.answered = append(w.answered, p)
	w.stale++
	if agreement := wire.Agreement(p.Record.ID, w.location); agreement > w.nearest {
		w.nearest, w.stale = agreement, 1
	}
}
