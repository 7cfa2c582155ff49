package cidr

import (
	"hash/maphash"
	"net/netip"
	"time"
)

const leastSweep = 1000

// Entry is one prefix's state. An entry that is not pinned may be given to
// another prefix by any later Obtain.
type Entry[V any] struct {
	Key netip.Prefix
	// chain is the next entry in the bucket.
	chain  *Entry[V]
	bucket **Entry[V]
	// Both are nil while the entry is pinned.
	older, newer *Entry[V]
	pins         int

	Seen  time.Duration
	Value V
}

// Pins returns how many times the entry is held.
func (e *Entry[V]) Pins() int { return e.pins }

// Table is a map of prefixes that never outgrows its capacity, and makes room in
// constant time. It is not safe for concurrent use. It hashes for itself, because
// under a flood of new sources a Go map's deletions cost more than all the rest of an admission.
type Table[V any] struct {
	size, capacity int
	recycle        func(*V)
	seed           maphash.Seed
	// The number of buckets is a power of two.
	buckets []*Entry[V]
	// idle closes the ring of unpinned entries, which is in order of use: idle.newer is the stalest.
	idle Entry[V]
	// cursor is the place in the ring where Sweep goes on.
	cursor *Entry[V]
}

// NewTable returns an empty table. recycle empties the value of an evicted entry,
// and may keep its buffers for the next owner.
func NewTable[V any](capacity int, recycle func(*V)) *Table[V] {
	t := &Table[V]{capacity: capacity, recycle: recycle, seed: maphash.MakeSeed(), buckets: make([]*Entry[V], 1)}
	t.idle.older, t.idle.newer, t.cursor = &t.idle, &t.idle, &t.idle
	return t
}

// Zero is the recycle function for values with nothing worth keeping.
func Zero[V any](v *V) { *v = *new(V) }

// Len returns the number of entries.
func (t *Table[V]) Len() int { return t.size }

// Find returns the entry of key, or nil.
func (t *Table[V]) Find(key netip.Prefix) *Entry[V] { return search(*t.bucket(key), key) }

func (t *Table[V]) bucket(key netip.Prefix) **Entry[V] {
	return &t.buckets[maphash.Comparable(t.seed, key.Addr().As16())&uint64(len(t.buckets)-1)]
}

func search[V any](e *Entry[V], key netip.Prefix) *Entry[V] {
	for e != nil && e.Key != key {
		e = e.chain
	}
	return e
}

// Obtain returns the entry of key, marked as seen now. A full table gives up
// its stalest unpinned entry, or returns nil if all are pinned.
func (t *Table[V]) Obtain(key netip.Prefix, now time.Duration) *Entry[V] {
	bucket := t.bucket(key)
	e := search(*bucket, key)
	if e == nil {
		if e = t.vacancy(); e == nil {
			return nil
		}
		e.Key, e.bucket, e.chain, *bucket = key, bucket, *bucket, e
		t.enqueue(e)
		if t.size++; 2*t.size > len(t.buckets) {
			t.grow()
		}
	} else if e.pins == 0 {
		t.dequeue(e)
		t.enqueue(e)
	}
	e.Seen = now
	return e
}

func (t *Table[V]) grow() {
	old := t.buckets
	t.buckets = make([]*Entry[V], 2*len(old))
	for _, next := range old {
		for next != nil {
			e := next
			next, e.bucket = e.chain, t.bucket(e.Key)
			e.chain, *e.bucket = *e.bucket, e
		}
	}
}

func (t *Table[V]) vacancy() *Entry[V] {
	if t.size < t.capacity {
		return new(Entry[V])
	}
	stalest := t.idle.newer
	if stalest == &t.idle {
		return nil
	}
	t.remove(stalest)
	t.recycle(&stalest.Value)
	return stalest
}

// Pin keeps e in the table until a matching Unpin.
func (t *Table[V]) Pin(e *Entry[V]) {
	if e.pins++; e.pins == 1 {
		t.dequeue(e)
	}
}

// Unpin undoes one Pin.
func (t *Table[V]) Unpin(e *Entry[V]) {
	if e.pins--; e.pins == 0 {
		t.enqueue(e)
	}
}

// Sweep offers a quarter of the table, or at least 1000 entries, to stale, and
// removes those it accepts. It skips pinned entries, and resumes where it last stopped.
func (t *Table[V]) Sweep(stale func(*Entry[V]) bool) {
	if t.cursor == &t.idle {
		t.cursor = t.idle.older
	}
	// Walking toward the stale end means that entries in use cannot keep the cursor from reaching it.
	for left := max(leastSweep, t.size/4); left > 0 && t.cursor != &t.idle; left-- {
		e := t.cursor
		if t.cursor = e.older; stale(e) {
			t.remove(e)
		}
	}
}

// All yields each entry, in no order.
func (t *Table[V]) All(yield func(*Entry[V]) bool) {
	for _, e := range t.buckets {
		for ; e != nil; e = e.chain {
			if !yield(e) {
				return
			}
		}
	}
}

// Within calls visit for each entry whose key overlaps prefix.
func (t *Table[V]) Within(prefix netip.Prefix, visit func(*Entry[V])) {
	for e := range t.All {
		if e.Key.Overlaps(prefix) {
			visit(e)
		}
	}
}

func (t *Table[V]) remove(e *Entry[V]) {
	t.dequeue(e)
	link := e.bucket
	for *link != e {
		link = &(*link).chain
	}
	*link, e.chain = e.chain, nil
	t.size--
}

func (t *Table[V]) enqueue(e *Entry[V]) {
	e.older, e.newer = t.idle.older, &t.idle
	e.older.newer, t.idle.older = e, e
}

func (t *Table[V]) dequeue(e *Entry[V]) {
	if t.cursor == e {
		t.cursor = e.older
	}
	e.older.newer, e.newer.older = e.newer, e.older
	e.older, e.newer = nil, nil
}
