// Package bounded is a map of prefixes that never outgrows its capacity, and
// makes room in constant time.
package bounded

import (
	"math/rand/v2"
	"net/netip"
	"time"
)

const (
	evictionSample = 5
	leastSweep     = 1000
)

// Entry is one prefix's state. An entry that is not pinned may be given to
// another prefix by any later Obtain.
type Entry[V any] struct {
	Key   netip.Prefix
	Seen  time.Duration
	Value V

	pins, index int
}

// Pins returns how many times the entry is held.
func (e *Entry[V]) Pins() int { return e.pins }

// Table is not safe for concurrent use.
type Table[V any] struct {
	capacity int
	recycle  func(*V)
	byKey    map[netip.Prefix]*Entry[V]
	// entries[:idle] are the unpinned ones, so a random draw never meets a pinned one.
	entries      []*Entry[V]
	idle, cursor int
	random       *rand.Rand
}

// New returns an empty table. recycle empties the value of an evicted entry,
// and may keep its buffers for the next owner.
func New[V any](capacity int, recycle func(*V)) *Table[V] {
	return &Table[V]{
		capacity: capacity,
		recycle:  recycle,
		byKey:    map[netip.Prefix]*Entry[V]{},
		random:   rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
	}
}

// Zero is the recycle function for values with nothing worth keeping.
func Zero[V any](v *V) { *v = *new(V) }

// Len returns the number of entries.
func (t *Table[V]) Len() int { return len(t.entries) }

// Find returns the entry of key, or nil.
func (t *Table[V]) Find(key netip.Prefix) *Entry[V] { return t.byKey[key] }

// Obtain returns the entry of key, marked as seen now. A full table gives up
// the stalest of a few random unpinned entries, or returns nil if all are pinned.
func (t *Table[V]) Obtain(key netip.Prefix, now time.Duration) *Entry[V] {
	e := t.byKey[key]
	if e == nil {
		if e = t.vacancy(); e == nil {
			return nil
		}
		e.Key = key
		t.byKey[key] = e
	}
	e.Seen = now
	return e
}

func (t *Table[V]) vacancy() *Entry[V] {
	if len(t.entries) < t.capacity {
		e := &Entry[V]{index: len(t.entries)}
		t.entries = append(t.entries, e)
		t.swap(e.index, t.idle)
		t.idle++
		return e
	}
	var stalest *Entry[V]
	for i := range min(evictionSample, t.idle) {
		if t.idle > evictionSample {
			i = t.random.IntN(t.idle)
		}
		if e := t.entries[i]; stalest == nil || e.Seen < stalest.Seen {
			stalest = e
		}
	}
	if stalest != nil {
		delete(t.byKey, stalest.Key)
		t.recycle(&stalest.Value)
	}
	return stalest
}

// Pin keeps e in the table until a matching Unpin.
func (t *Table[V]) Pin(e *Entry[V]) {
	if e.pins++; e.pins == 1 {
		t.idle--
		t.swap(e.index, t.idle)
	}
}

// Unpin undoes one Pin.
func (t *Table[V]) Unpin(e *Entry[V]) {
	if e.pins--; e.pins == 0 {
		t.swap(e.index, t.idle)
		t.idle++
	}
}

// Sweep offers a quarter of the table, or at least 1000 entries, to stale, and
// removes those it accepts. It skips pinned entries, and resumes where it last stopped.
func (t *Table[V]) Sweep(stale func(*Entry[V]) bool) {
	for range min(t.idle, max(leastSweep, len(t.entries)/4)) {
		// Walking down means that a removal only moves entries already visited.
		if t.cursor--; t.cursor < 0 || t.cursor >= t.idle {
			t.cursor = t.idle - 1
		}
		if e := t.entries[t.cursor]; stale(e) {
			t.remove(e)
		}
	}
}

// Within calls visit for each entry whose key overlaps prefix.
func (t *Table[V]) Within(prefix netip.Prefix, visit func(*Entry[V])) {
	for _, e := range t.entries {
		if e.Key.Overlaps(prefix) {
			visit(e)
		}
	}
}

func (t *Table[V]) remove(e *Entry[V]) {
	t.Pin(e)
	last := len(t.entries) - 1
	t.swap(e.index, last)
	t.entries[last] = nil
	t.entries = t.entries[:last]
	delete(t.byKey, e.Key)
}

func (t *Table[V]) swap(i, j int) {
	t.entries[i], t.entries[j] = t.entries[j], t.entries[i]
	t.entries[i].index, t.entries[j].index = i, j
}
