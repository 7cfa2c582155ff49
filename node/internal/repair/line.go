package repair

import (
	"cmp"
	"container/heap"
)

// place is a waiting job, and where it stands.
type place struct {
	job
	line  *line // nil while another job for its bucket runs
	index int
}

// line is a heap of jobs. One change of keepers can queue most of the store, so no step may look at them all.
type line struct {
	places []*place
	order  func(a, b job) int
}

func byDue(a, b job) int     { return a.due.Compare(b.due) }
func byUrgency(a, b job) int { return cmp.Or(cmp.Compare(a.copies, b.copies), byDue(a, b)) }

func (l *line) first() *place { return l.places[0] }

func (p *place) join(l *line) {
	p.line = l
	heap.Push(l, p)
}

func (p *place) leave() {
	if p.line != nil {
		heap.Remove(p.line, p.index)
		p.line = nil
	}
}

func (l *line) Len() int           { return len(l.places) }
func (l *line) Less(i, j int) bool { return l.order(l.places[i].job, l.places[j].job) < 0 }

func (l *line) Swap(i, j int) {
	l.places[i], l.places[j] = l.places[j], l.places[i]
	l.places[i].index, l.places[j].index = i, j
}

func (l *line) Push(added any) {
	p := added.(*place)
	p.index, l.places = len(l.places), append(l.places, p)
}

func (l *line) Pop() any {
	last := len(l.places) - 1
	p := l.places[last]
	l.places[last], l.places = nil, l.places[:last]
	return p
}
