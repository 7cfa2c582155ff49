package roster

import (
	"bytes"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// patience is how many steps in a row may come no nearer.
	patience = 7
	maxSteps = 48

	// NoRadius sends a walk straight to the nearest server.
	NoRadius = -1
)

// Walk picks the servers to ask about one location, each once. It sees those
// that the roster learns of on the way. It is for one goroutine.
type Walk struct {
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
	if len(agreements) == 0 || w.stale >= patience || len(w.asked) >= maxSteps {
		return nil
	}
	slices.Sort(agreements)
	if w.last = w.ring(agreements); w.last < frontier(w.answered, w.location) {
		return nil
	}
	next := preferred(rings[w.last])
	w.asked[next.Record.ID] = true
	return next
}

// ring picks among the sorted agreements of the servers not yet asked.
func (w *Walk) ring(agreements []int) int {
	if w.radius != NoRadius {
		if outside, _ := slices.BinarySearch(agreements, w.radius); len(w.asked) == 0 {
			return agreements[max(0, outside-1)]
		}
		if inward, _ := slices.BinarySearch(agreements, w.last+1); inward < len(agreements) {
			return agreements[inward]
		}
		w.radius = NoRadius
	}
	return agreements[len(agreements)-1]
}

// preferred picks among servers of equal agreement. Stock clients take the
// highest id, so where more than Copies tie, that is where their posts are.
func preferred(tied []*Peer) *Peer {
	return slices.MaxFunc(tied, func(a, b *Peer) int { return bytes.Compare(a.Record.ID[:], b.Record.ID[:]) })
}

// Answered records that a server did. One that failed costs the walk no
// patience, so that a few dead servers cannot hide the living.
func (w *Walk) Answered(p *Peer) {
	w.answered = append(w.answered, p)
	w.stale++
	if agreement := wire.Agreement(p.Record.ID, w.location); agreement > w.nearest {
		w.nearest, w.stale = agreement, 1
	}
}
