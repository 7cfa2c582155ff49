package content

import (
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// maxLeased is how many locations may have leases of one sort.
const maxLeased = 1 << 15

// leases remembers the tokens that are out. Tokens carry no expiry, and a
// signature alone does not show that we issued one.
type leases[T any] struct {
	lifetime time.Duration
	each     int // for one location

	mu   sync.Mutex
	held map[wire.Hash][]lease[T] // by location, oldest first
}

type lease[T any] struct {
	key     wire.Hash
	expires time.Time
	value   T
}

// put adds or renews a lease, if allow agrees on seeing the location's others.
// Past the location's limit, the oldest goes.
func (l *leases[T]) put(location, key wire.Hash, value T, now time.Time, allow func(others []lease[T]) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(l.live(location, now)), func(held lease[T]) bool { return held.key == key })
	if allow != nil && !allow(others) {
		return false
	}
	// Refusing would let a flood shut everyone out. An honest lease is used within
	// seconds, so one picked at random is seldom it.
	for other := range l.held {
		if len(l.held) < maxLeased {
			break
		}
		delete(l.held, other)
	}
	if l.held == nil {
		l.held = map[wire.Hash][]lease[T]{}
	}
	l.held[location] = append(others[max(0, len(others)-l.each+1):], lease[T]{key, now.Add(l.lifetime), value})
	return true
}

func (l *leases[T]) get(location, key wire.Hash, now time.Time) (value T, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, held := range l.live(location, now) {
		if held.key == key {
			return held.value, true
		}
	}
	return value, false
}

// end spends a lease, and reports whether it was there to spend.
func (l *leases[T]) end(location, key wire.Hash, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	live := l.live(location, now)
	i := slices.IndexFunc(live, func(held lease[T]) bool { return held.key == key })
	if i >= 0 {
		l.held[location] = slices.Delete(live, i, i+1)
	}
	return i >= 0
}

func (l *leases[T]) live(location wire.Hash, now time.Time) []lease[T] {
	held := l.held[location]
	for len(held) > 0 && now.After(held[0].expires) {
		held = held[1:]
	}
	return held
}

func (l *leases[T]) sweep(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for location := range l.held {
		if len(l.live(location, now)) == 0 {
			delete(l.held, location)
		}
	}
}
