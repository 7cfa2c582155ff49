package bans

import (
	"container/heap"
	"net/netip"
	"time"

	"github.com/gaissmai/bart"
)

// shelf holds one origin's bans, by prefix and by expiry.
type shelf struct {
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

func (s *shelf) held() int { return len(s.current) + len(s.ended) }

func (s *shelf) all(yield func(*record) bool) {
	for _, h := range [...]expiryHeap{s.current, s.ended} {
		for _, r := range h {
			if !yield(r) {
				return
			}
		}
	}
}

func (s *shelf) get(prefix netip.Prefix) *record {
	r, _ := s.byPrefix.Get(prefix)
	return r
}

func (s *shelf) put(b Ban) {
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

func (s *shelf) remove(r *record) {
	s.byPrefix.Delete(r.Prefix)
	heap.Remove(r.heap, r.heapIndex)
}

// retire moves the bans that have ended out of current.
func (s *shelf) retire(now time.Time) {
	for len(s.current) > 0 && !s.current[0].Running(now) {
		heap.Push(&s.ended, heap.Pop(&s.current))
	}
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
