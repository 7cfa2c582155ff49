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
type leases struct {
	lifetime time.Duration
	each     int // for one location

	mu   sync.Mutex
	held map[wire.Hash][]lease // by location, oldest first
}

type lease struct {
	key     wire.Hash
	expires time.Time
}

// put adds or renews a lease, if allow agrees on seeing the location's others.
// Past the location's limit, the oldest goes.
func (l *leases) put(location, key wire.Hash, now time.Time, allow func(others []lease) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(l.live(location, now)), func(held lease) bool { return held.key == key })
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
		l.held = map[wire.Hash][]lease{}
	}
	l.held[location] = append(others[max(0, len(others)-l.each+1):], lease{key, now.Add(l.lifetime)})
	return true
}

func (l *leases) holds(location, key wire.Hash, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.live(location, now), func(held lease) bool { return held.key == key })
}

// end spends a lease, and reports whether it was there to spend.
func (l *leases) end(location, key wire.Hash, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	live := l.live(location, now)
	i := slices.IndexFunc(live, func(held lease) bool { return held.key == key })
	if i >= 0 {
		l.held[location] = slices.Delete(live, i, i+1)
	}
	return i >= 0
}

func (l *leases) live(location wire.Hash, now time.Time) []lease {
	held := l.held[location]
	for len(held) > 0 && now.After(held[0].expires) {
		held = held[1:]
	}
	return held
}

func (l *leases) sweep(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for location := range l.held {
		if len(l.live(location, now)) == 0 {
			delete(l.held, location)
		}
	}
}
