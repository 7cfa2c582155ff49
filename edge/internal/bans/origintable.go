package bans

import (
	"container/heap"
	"net/netip"

	"github.com/gaissmai/bart"
)

// originTable holds one origin's bans, by prefix and by expiry.
type originTable struct {
	quota    int
	byPrefix bart.Table[*record]
	// A ban moves from current to ended once it is seen to have ended, so that counting takes no search.
	current, ended expiryHeap
}

type record struct {
	Ban
	heap      *expiryHeap
	heapIndex int
}

func (s *originTable) held() int { return len(s.current) + len(s.ended) }

func (s *originTable) all(yield func(*record) bool) {
	for _, h := range [...]expiryHeap{s.current, s.ended} {
		for _, r := range h {
			if !yield(r) {
				return
			}
		}
	}
}

func (s *originTable) get(prefix netip.Prefix) *record {
	r, _ := s.byPrefix.Get(prefix)
	return r
}

func (s *originTable) put(b Ban) {
	r := s.get(b.Prefix)
	if r == nil {
		r = new(record)
		s.byPrefix.Insert(b.Prefix, r)
	} else {
		heap.Remove(r.heap, r.heapIndex)
	}
	r.Ban = b
	heap.Push(&s.current, r)
}

func (s *originTable) remove(r *record) {
	s.byPrefix.Delete(r.Prefix)
	heap.Remove(r.heap, r.heapIndex)
}

// expiryHeap keeps the ban that ends first on top.
type expiryHeap []*record

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[j].Outlasts(&h[i].Ban) }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *expiryHeap) Push(x any) {
	r := x.(*record)
	r.heap, r.heapIndex = h, len(*h)
	*h = append(*h, r)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return r
}
