package bans

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
)

// Feed collects the prefixes whose bans have changed, for one follower of the table.
type Feed struct {
	wake chan struct{}

	mu      sync.Mutex
	changed map[netip.Prefix]struct{}
}

// Follow returns a feed of every change from now on.
func (t *Table) Follow() *Feed {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := &Feed{wake: make(chan struct{}, 1), changed: map[netip.Prefix]struct{}{}}
	t.feeds = append(t.feeds, f)
	return f
}

// Unfollow ends a feed.
func (t *Table) Unfollow(f *Feed) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.feeds = slices.DeleteFunc(t.feeds, func(other *Feed) bool { return other == f })
}

// Wake receives when there is something to take.
func (f *Feed) Wake() <-chan struct{} { return f.wake }

// Take returns the prefixes changed since the last call.
func (f *Feed) Take() []netip.Prefix {
	f.mu.Lock()
	changed := f.changed
	f.changed = map[netip.Prefix]struct{}{}
	f.mu.Unlock()
	return slices.Collect(maps.Keys(changed))
}

// Changes takes the feed's prefixes and returns the bans on them, both as of one moment.
// Read apart, they could show that a ban has gone without showing the wider one that replaced it.
func (t *Table) Changes(f *Feed) (prefixes []netip.Prefix, found []Ban) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	prefixes = f.Take()
	for _, prefix := range prefixes {
		found = t.appendAt(found, prefix)
	}
	return prefixes, found
}

// Add marks prefixes as changed. A follower uses it to try them again later.
func (f *Feed) Add(prefixes ...netip.Prefix) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range prefixes {
		f.changed[p] = struct{}{}
	}
	select {
	case f.wake <- struct{}{}:
	default:
	}
}
