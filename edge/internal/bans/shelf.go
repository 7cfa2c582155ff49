package bans

import (
	"container/heap"
	"net/netip"

	"github.com/gaissmai/bart"
)

// shelf holds one origin's bans, by prefix and by expiry.
type shelf struct {
	quota    int
	byPrefix bart.Table[*record]
	byExpiry expiryHeap
}

type record struct {
	Ban
	heapIndex int
}

func (s *shelf) get(prefix netip.Prefix) *record {
	r, _ := s.byPrefix.Get(prefix)
	return r
}

func (s *shelf) put(b Ban) {
	if r := s.get(b.Prefix); r != nil {
		r.Ban = b
		heap.Fix(&s.byExpiry, r.heapIndex)
		return
	}
	r := &record{Ban: b}
	s.byPrefix.Insert(b.Prefix, r)
	heap.Push(&s.byExpiry, r)
}

func (s *shelf) remove(r *record) {
	s.byPrefix.Delete(r.Prefix)
	heap.Remove(&s.byExpiry, r.heapIndex)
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
	r.heapIndex = len(*h)
	*h = append(*h, r)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return r
}
