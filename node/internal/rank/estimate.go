package rank

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// What is assumed of a server before anything is measured.
	assumedRTT  = 100 * time.Millisecond
	assumedCost = 1e-6

	firstWindow   = 10 * 1460 // bytes in slow start's first round
	receiveWindow = 4 << 20
	// minTimed is the fewest bytes that say anything of a rate.
	minTimed = 8 << 10
)

// burstEstimate is a server's cost in seconds per byte.
type burstEstimate struct {
	Cost     float64 `json:"cost"`
	Variance float64 `json:"variance"`
	Weight   float64 `json:"weight"` // the coverage of its samples, fading
	// Confidence is byte coverage alone. A pacer has the lowest variance of all.
	Confidence float64 `json:"confidence"`
}

func (e *burstEstimate) add(cost, coverage float64) {
	e.Confidence = blend(e.Confidence, coverage, e.Weight == 0)
	e.Weight = (1-recent)*e.Weight + coverage
	share, off := coverage/e.Weight, cost-e.Cost
	e.Cost += share * off
	e.Variance = (1 - share) * (e.Variance + share*off*off)
}

func (e *burstEstimate) standardError() float64 { return math.Sqrt(e.Variance / max(1, e.Weight)) }

func (b *Book) learnCost(p Peer, h *history, t Transfer) {
	cost := t.Burst.Cost()
	if t.Carried < minTimed || t.Burst.Bytes == 0 || cost < t.KernelRTT.Seconds()/receiveWindow {
		return
	}
	h.Burst.add(cost, t.Coverage())
	b.costs.add(p.subnet(), cost)
	if median, ok := b.costs.quantile(0.5, noSubnet); ok {
		b.usualCost = median
	}
}

// cost shrinks a thin estimate toward the population's.
func (b *Book) cost(h *history) float64 {
	return h.Burst.Confidence*h.Burst.Cost + (1-h.Burst.Confidence)*b.usualCost
}

func (h *history) rtt() time.Duration { return cmp.Or(h.AppRTT, h.KernelRTT, assumedRTT) }

// pathRTT is the one that a server's application cannot inflate, if there is one.
func (h *history) pathRTT() time.Duration { return cmp.Or(h.KernelRTT, h.rtt()) }

func (b *Book) estimate(h *history, size int) time.Duration {
	return estimate(h.rtt(), b.cost(h), size)
}

func estimate(rtt time.Duration, cost float64, size int) time.Duration {
	rounds := bits.Len(uint(max(0, size-1)/firstWindow + 1))
	return time.Duration(rounds)*rtt + seconds(cost*float64(size))
}

// Batch returns how many bytes the server should move in that time.
func (b *Book) Batch(id wire.Hash, within time.Duration) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	h, size := b.peek(id), firstWindow
	for size < receiveWindow && b.estimate(h, 2*size) <= within {
		size *= 2
	}
	return size
}

// CommonSize is the one size by which all of an item's servers are judged, so
// that understating gains nothing: the plurality of those advertised, else the
// largest, else the last seen. Sizes within an eighth of each other agree.
func CommonSize(advertised []int, lastSeen int) int {
	size, most := lastSeen, 0
	for _, candidate := range slices.Sorted(slices.Values(advertised)) {
		votes := 0
		for _, other := range advertised {
			if other <= candidate && other >= candidate-candidate/8 {
				votes++
			}
		}
		if votes >= most {
			size, most = candidate, votes
		}
	}
	return size
}
