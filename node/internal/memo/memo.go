// Package memo is a small cache that runs on the node's clock, and starts no goroutine.
package memo

import (
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/clock"
)

// Memo keeps values until they expire. When full, it drops those that would
// expire first. It is safe for concurrent use.
type Memo[K comparable, V any] struct {
	clock    clock.Clock
	capacity int

	mu      sync.Mutex
	weight  int
	entries map[K]entry[V]
}

type entry[V any] struct {
	value   V
	weight  int
	expires time.Time
}

// New returns a memo whose entries weigh at most capacity together.
func New[K comparable, V any](c clock.Clock, capacity int) *Memo[K, V] {
	return &Memo[K, V]{clock: c, capacity: capacity, entries: map[K]entry[V]{}}
}

// Get returns a value that has not expired.
func (m *Memo[K, V]) Get(key K) (value V, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e, held := m.entries[key]; held && m.clock.Now().Before(e.expires) {
		return e.value, true
	}
	return value, false
}

// Put keeps a value for its lifetime.
func (m *Memo[K, V]) Put(key K, value V, weight int, lifetime time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drop(key)
	m.entries[key] = entry[V]{value, weight, m.clock.Now().Add(lifetime)}
	for m.weight += weight; m.weight > m.capacity; {
		var first K
		var soonest time.Time
		for k, e := range m.entries {
			if soonest.IsZero() || e.expires.Before(soonest) {
				first, soonest = k, e.expires
			}
		}
		m.drop(first)
	}
}

// Forget drops a value.
func (m *Memo[K, V]) Forget(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drop(key)
}

func (m *Memo[K, V]) drop(key K) {
	m.weight -= m.entries[key].weight
	delete(m.entries, key)
}
