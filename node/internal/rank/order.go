package rank

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	largeSize = 32 << 10
	// UsualSize stands for an item whose size no one has told.
	UsualSize = 64 << 10
	// grain is the least difference in time that orders two servers.
	grain = 25 * time.Millisecond

	holdingWeight = 4
	demotedTier   = 1 << 10
)

// referenceTime makes transfers of different sizes comparable.
func referenceTime(size int) time.Duration { return estimate(assumedRTT, assumedCost, size) }

func sizeClass(size int) int { return min(1, size/largeSize) }

func (h *history) measure(size int, took, predicted time.Duration) {
	slowness := &h.Slowness[sizeClass(size)]
	*slowness = blend(*slowness, max(took, time.Microsecond).Seconds()/referenceTime(size).Seconds(), *slowness == 0)
	h.Measured, h.Predicted = blend(h.Measured, took, h.Fetches == 0), blend(h.Predicted, predicted, h.Fetches == 0)
	h.Fetches, h.Trials = h.Fetches+1, max(0, h.Trials-1)
}

// price is what asking the server for that size should take, in grains, weighted
// by its record. Measured time comes before any estimate.
func (b *Book) price(h *history, size int, now time.Time) float64 {
	expected, class := b.estimate(h, size).Seconds(), sizeClass(size)
	if slowness := cmp.Or(h.Slowness[class], h.Slowness[1-class]); slowness > 0 {
		expected = slowness * referenceTime(size).Seconds()
	}
	price := (1 + expected/grain.Seconds()) * (1 + h.penalty(now))
	if h.Verdict == Holding {
		price *= holdingWeight
	}
	return price
}

// Tier orders servers for an item of that size, lowest first. Each is twice as
// slow as the one before, so that servers which are about as good share the load.
func (b *Book) Tier(id wire.Hash, size int) int {
	if b.Off {
		return 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	h, now := b.peek(id), time.Now()
	tier := int(math.Log2(b.price(h, size, now)))
	switch {
	case h.demoted(now):
		return demotedTier + tier
	case h.Trials > 0:
		return -1
	case h.Preferred:
		return max(0, tier-1)
	}
	return tier
}

// Sort puts the best servers' items first, and keeps the order of ties.
func Sort[T any](b *Book, items []T, size int, id func(T) wire.Hash) {
	tiers := make(map[wire.Hash]int, len(items))
	for _, item := range items {
		tiers[id(item)] = b.Tier(id(item), size)
	}
	slices.SortStableFunc(items, func(x, y T) int { return cmp.Compare(tiers[id(x)], tiers[id(y)]) })
}

// Demoted reports whether the server is asked last, and not waited for.
func (b *Book) Demoted(id wire.Hash) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.Off && b.peek(id).demoted(time.Now())
}

// Standing is what is known of a server. A time that is not known is zero.
type Standing struct {
	ID   wire.Hash
	Rank int // 1 is the best
	// Measured and Predicted are running means over the same Fetches.
	Measured, Predicted time.Duration
	Fetches             int
	AppRTT, KernelRTT   time.Duration
	Verdict             Verdict
	Confidence          float64
	Cost                float64 // seconds per byte
	Price               float64
	Preferred           bool
	Demotion            string // the reason, while it lasts
}

// Standings ranks those servers, best first.
func (b *Book) Standings(ids []wire.Hash) []Standing {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, standings := time.Now(), make([]Standing, len(ids))
	for i, id := range ids {
		h := b.peek(id)
		standings[i] = Standing{
			ID: id, Measured: h.Measured, Predicted: h.Predicted, Fetches: h.Fetches,
			AppRTT: h.AppRTT, KernelRTT: h.KernelRTT, Verdict: cmp.Or(h.Verdict, Unknown),
			Confidence: h.Burst.Confidence, Cost: b.cost(h), Price: b.price(h, UsualSize, now), Preferred: h.Preferred,
		}
		if h.demoted(now) {
			standings[i].Demotion = h.Reason
		}
	}
	slices.SortStableFunc(standings, func(x, y Standing) int {
		return cmp.Or(cmp.Compare(min(1, len(x.Demotion)), min(1, len(y.Demotion))), cmp.Compare(x.Price, y.Price))
	})
	for i := range standings {
		standings[i].Rank = i + 1
	}
	return standings
}
