// Package cache holds copies of popular buckets. It counts requests
// for each location, invites a reader to upload once a location is busy, and
// forgets it when the requests stop. It verifies nothing.
package cache

import (
	"slices"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/hv-edge/hv-edge/node/internal/expiring"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	hitThreshold   = 10
	inviteLifetime = 30 * time.Second
	liveLifetime   = 5 * time.Minute
	idleLifetime   = 60 * time.Second

	// MaxOriginators is the most copies held for one location.
	MaxOriginators = 5

	maxWatched   = 1 << 16
	copyOverhead = 128 // bytes of bookkeeping
)

// Copy is one originator's signed bundle.
type Copy struct {
	Originator wire.Hash
	Signed     wire.Millis
	Sealed     bool // it will not change, so it lasts for as long as it is read
	Bytes      []byte

	stale time.Time
}

// Invite asks a reader for the bundles that it collects.
type Invite struct {
	Expires wire.Millis
	Fresh   []wire.Hash // originators that need not be sent
}

// Stats describes a cache.
type Stats struct {
	Locations int
	Bytes     int64
	Hits      int64 // requests answered with at least one copy
	Misses    int64
	Invites   int64
}

// interest is the demand for one location. It is kept apart from the copies, so
// that requests for many locations push no content out.
type interest struct {
	hits    int
	invited wire.Millis // when the invite in flight expires
	uploads int         // that it is still good for
}

// Cache is safe for concurrent use.
type Cache struct {
	mu       sync.Mutex
	interest *otter.Cache[wire.Hash, *interest]
	copies   *otter.Cache[wire.Hash, []Copy]
	counts   Stats
}

// New returns a cache that holds up to capacity bytes.
func New(capacity int64) *Cache {
	return &Cache{
		interest: expiring.With(otter.Options[wire.Hash, *interest]{
			MaximumSize:      maxWatched,
			ExpiryCalculator: otter.ExpiryAccessing[wire.Hash, *interest](idleLifetime),
		}),
		copies: expiring.With(otter.Options[wire.Hash, []Copy]{
			MaximumWeight:    uint64(capacity),
			Weigher:          weigh,
			ExpiryCalculator: otter.ExpiryAccessing[wire.Hash, []Copy](idleLifetime),
		}),
	}
}

func weigh(_ wire.Hash, copies []Copy) (bytes uint32) {
	for _, held := range copies {
		bytes += copyOverhead + uint32(len(held.Bytes))
	}
	return bytes
}

// Get counts a request. It returns the fresh copies whose originators are not
// in skip, and an invite if the location is busy and none is in flight.
func (c *Cache) Get(location wire.Hash, skip []wire.Hash) (bundles [][]byte, invite *Invite) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	var fresh []wire.Hash
	for _, held := range c.fresh(location, now) {
		fresh = append(fresh, held.Originator)
		if !slices.Contains(skip, held.Originator) {
			bundles = append(bundles, held.Bytes)
		}
	}
	if len(bundles) > 0 {
		c.counts.Hits++
	} else {
		c.counts.Misses++
	}

	wanted, ok := c.interest.GetIfPresent(location)
	if !ok {
		wanted = new(interest)
		c.interest.Set(location, wanted)
	}
	if wanted.hits++; wanted.hits < hitThreshold || wire.MillisOf(now) <= wanted.invited {
		return bundles, nil
	}
	wanted.invited, wanted.uploads = wire.MillisOf(now).Add(inviteLifetime), MaxOriginators
	c.counts.Invites++
	return bundles, &Invite{Expires: wanted.invited, Fresh: fresh}
}

// fresh returns a location's copies, and drops any that went stale.
func (c *Cache) fresh(location wire.Hash, now time.Time) []Copy {
	copies, _ := c.copies.GetIfPresent(location)
	isStale := func(held Copy) bool { return !held.Sealed && !now.Before(held.stale) }
	if !slices.ContainsFunc(copies, isStale) {
		return copies
	}
	if copies = slices.DeleteFunc(slices.Clone(copies), isStale); len(copies) == 0 {
		c.copies.Invalidate(location)
	} else {
		c.copies.Set(location, copies)
	}
	return copies
}

// Redeem spends one upload of the invite that expires at that time. It fails
// unless this cache issued the invite, and it is neither expired nor used up.
func (c *Cache) Redeem(location wire.Hash, expires wire.Millis) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted, ok := c.interest.GetIfPresent(location)
	if !ok || wanted.invited != expires || wanted.uploads == 0 || wire.MillisOf(time.Now()) > expires {
		return false
	}
	wanted.uploads--
	return true
}

// Put offers a verified copy, whose bytes the cache keeps, and reports whether it stayed.
func (c *Cache) Put(location wire.Hash, offered Copy) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	// Counted from its signing, so that passing from cache to cache does not keep it alive.
	offered.stale = time.UnixMilli(int64(min(offered.Signed, wire.MillisOf(now)))).Add(liveLifetime)
	if !offered.Sealed && !now.Before(offered.stale) {
		return false
	}
	copies, ok := place(slices.Clone(c.fresh(location, now)), offered)
	if !ok {
		return false
	}
	c.copies.Set(location, copies)
	_, stayed := c.copies.GetEntryQuietly(location)
	return stayed
}

// place lets a newer copy replace its originator's older one. At the cap, the
// copy that expires first gives way, and a sealed one only to another sealed one.
func place(copies []Copy, offered Copy) ([]Copy, bool) {
	i := slices.IndexFunc(copies, func(held Copy) bool { return held.Originator == offered.Originator })
	if i < 0 && len(copies) < MaxOriginators {
		return append(copies, offered), true
	}
	if i < 0 {
		i = 0
		for j, held := range copies {
			if copies[i].outlasts(held) {
				i = j
			}
		}
	} else if offered.Signed < copies[i].Signed {
		return nil, false
	}
	if copies[i].outlasts(offered) {
		return nil, false
	}
	copies[i] = offered
	return copies, true
}

func (c Copy) outlasts(other Copy) bool {
	if c.Sealed != other.Sealed {
		return c.Sealed
	}
	return c.stale.After(other.stale)
}

// Wanted reports whether anyone has asked for the location within the last minute.
func (c *Cache) Wanted(location wire.Hash) bool {
	_, wanted := c.interest.GetEntryQuietly(location)
	return wanted
}

// Clear drops every copy. Demand brings back those that may still be held.
func (c *Cache) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.copies.InvalidateAll()
}

// Tidy frees what has been idle. Call it now and then.
func (c *Cache) Tidy() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interest.CleanUp()
	c.copies.CleanUp()
}

// Stats reports on the cache.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.copies.CleanUp()
	stats := c.counts
	stats.Locations, stats.Bytes = c.copies.EstimatedSize(), int64(c.copies.WeightedSize())
	return stats
}
