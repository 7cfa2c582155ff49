// Package fair shares what is scarce: among classes first, and within one by wide network, subnet and source.
// It takes the time as an argument, and makes no system call.
package fair

import (
	"cmp"
	"container/heap"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

// Class says who goes first.
type Class uint8

// The classes, the last in line first.
const (
	Stranger Class = iota
	// Established is a visitor from before the pressure, or one who has done work.
	Established
	Allowed
)

const (
	// While strangers wait, one turn in this many is theirs.
	strangersTurn = 8
	// With this many of a class waiting, whoever has the most there loses a place.
	mostWaiting = 2048
	// LongestWait is how long a caller should wait for a turn.
	LongestWait = 10 * time.Second
)

// Key is a client's wide network, subnet and source.
type Key [3]netip.Prefix

// KeyOf completes a key.
func KeyOf(subnet, source netip.Prefix) Key { return Key{cidr.Wide(source.Addr()), subnet, source} }

// Place is one client's place in a line.
type Place struct {
	Key   Key
	Class Class
	// Turn gets true when it is this one's turn, or false if it has lost its place.
	Turn chan bool

	cost time.Duration
	// request is set for a place in a Queue.
	request *Request
	// leaf is nil unless it waits.
	leaf *branch
}

// branch is everyone under one prefix. It is served in order of tag, which advances by what it has cost.
type branch struct {
	parent   *branch
	children map[netip.Prefix]*branch
	// ready has the children that wait, and index is this one's place in its parent's.
	ready byTag
	index int
	// clock is the tag that a child gets on arrival. arrival orders equal tags.
	tag, clock time.Duration
	arrival    uint64
	waiting    int
	served     bool
	places     []*Place
}

type byTag []*branch

func (h byTag) Len() int { return len(h) }
func (h byTag) Less(i, j int) bool {
	return h[i].tag < h[j].tag || h[i].tag == h[j].tag && h[i].arrival < h[j].arrival
}
func (h byTag) Swap(i, j int) { h[i], h[j], h[i].index, h[j].index = h[j], h[i], j, i }
func (h *byTag) Push(b any)   { b.(*branch).index, *h = len(*h), append(*h, b.(*branch)) }
func (h *byTag) Pop() any     { *h = (*h)[:len(*h)-1]; return nil }

// lines has one line for each class. Its owner locks it.
type lines struct {
	roots    [Allowed + 1]branch
	arrivals uint64
	// passedOver counts the turns since a stranger's.
	passedOver int
}

func (l *lines) waiting() int {
	return l.roots[Stranger].waiting + l.roots[Established].waiting + l.roots[Allowed].waiting
}

// sources counts those that wait under b, up to about most.
func (b *branch) sources(most int) (n int) {
	if b.places != nil {
		return 1
	}
	for i := 0; i < len(b.ready) && n < most; i++ {
		n += b.ready[i].sources(most - n)
	}
	return n
}

func (l *lines) join(p *Place) {
	root := &l.roots[p.Class]
	b := root
	l.arrivals++
	b.waiting++
	for _, prefix := range p.Key {
		child := b.children[prefix]
		if child == nil {
			if b.children == nil {
				b.children = map[netip.Prefix]*branch{}
			}
			child = &branch{parent: b}
			b.children[prefix] = child
		}
		if child.waiting++; child.waiting == 1 {
			child.tag, child.arrival = max(child.tag, b.clock), l.arrivals
			heap.Push(&b.ready, child)
		}
		b = child
	}
	if p.leaf, p.Turn, b.places = b, make(chan bool, 1), append(b.places, p); root.waiting > mostWaiting {
		loser := root.heaviest()
		loser.leave()
		loser.Turn <- false
	}
}

// heaviest returns the latest place of whoever has the most.
func (b *branch) heaviest() *Place {
	for b.places == nil {
		b = slices.MaxFunc(b.ready, func(x, y *branch) int { return cmp.Or(x.waiting-y.waiting, cmp.Compare(x.arrival, y.arrival)) })
	}
	return b.places[len(b.places)-1]
}

func (p *Place) leave() {
	b := p.leaf
	if b == nil {
		return
	}
	p.leaf, b.places = nil, slices.DeleteFunc(b.places, func(other *Place) bool { return other == p })
	for ; b != nil; b = b.parent {
		if b.waiting--; b.waiting == 0 && b.parent != nil {
			heap.Remove(&b.parent.ready, b.index)
		}
	}
}

// next takes the place whose turn it is, or returns nil. Unless there is room to spare, a stranger gets only the turn that is due.
func (l *lines) next(spare bool) *Place {
	class := Allowed
	for class > Stranger && l.roots[class].waiting == 0 {
		class--
	}
	switch strangers := l.roots[Stranger].waiting > 0; {
	case strangers && class < Allowed && l.passedOver >= strangersTurn-1, strangers && class == Stranger && spare:
		class, l.passedOver = Stranger, 0
	case class == Stranger:
		return nil
	case strangers:
		l.passedOver++
	}
	b := &l.roots[class]
	for b.places == nil {
		b = b.ready[0]
	}
	p := b.places[0]
	for ; b.parent != nil; b = b.parent {
		// The clock moves on even while all who are served are new, or no one would get a second turn.
		if !b.served {
			b.parent.clock += p.cost / time.Duration(len(b.parent.ready))
		}
		b.parent.clock, b.tag, b.served = max(b.tag, b.parent.clock), b.tag+p.cost, true
		heap.Fix(&b.parent.ready, b.index)
	}
	p.leave()
	return p
}

// sweep forgets those who neither wait nor are ahead of their share.
func (l *lines) sweep() {
	for i := range l.roots {
		if root := &l.roots[i]; root.waiting == 0 {
			*root = branch{}
		} else {
			root.sweep()
		}
	}
}

func (b *branch) sweep() {
	maps.DeleteFunc(b.children, func(_ netip.Prefix, child *branch) bool {
		child.sweep()
		return child.waiting == 0 && child.tag <= b.clock
	})
}
