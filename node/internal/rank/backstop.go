package rank

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// The band is at least a quarter of the estimate plus minBand, and at most
	// twice the estimate plus maxBand, whatever the population does.
	minBand, maxBand = 100 * time.Millisecond, 500 * time.Millisecond
	bandQuantile     = 0.99
	connectRounds    = 3

	excessPenalty   = 2
	missedPenalty   = 20
	maxPenalty      = 100
	penaltyHalfLife = 6 * time.Hour
	// forgiveAfter fetches on time, the oldest excess no longer counts toward demotion.
	forgiveAfter = 8
)

// Ending is how an exchange ended.
type Ending int

// The endings.
const (
	Delivered Ending = iota // a verified reply
	Abandoned               // by us, so its time is only a lower bound
	TimedOut
	Broken // refused, reset or false
)

// Record takes in an exchange about an item, which is zero for routine calls.
func (b *Book) Record(p Peer, item wire.Hash, t Transfer, ending Ending) {
	if t.Stalled {
		return
	}
	b.update(p.ID, func(h *history) {
		if ending == TimedOut || ending == Broken {
			h.Preferred, h.Trials = false, 0
			b.penalise(h, excessPenalty)
		}
		if ending != Broken && !t.Sent.IsZero() {
			b.judge(p, h, item, t, ending)
		}
	})
}

func (b *Book) judge(p Peer, h *history, item wire.Hash, t Transfer, ending Ending) {
	size, took := t.Uploaded+t.Received, t.Ended.Sub(t.Sent)
	predicted, class := b.estimate(h, size), classOf(size, h.pathRTT(), t.Lossy)
	errorBar := min(predicted, seconds(h.Burst.standardError()*float64(size)))
	exceeds := func(d time.Duration) bool { return b.exceeds(p, class, d-errorBar, predicted) }
	excess := exceeds(took)
	if ending == Abandoned && !excess {
		return
	}
	// A long wait and then a normal rate is a cold read.
	cold := ending != TimedOut && (t.First.IsZero() || !exceeds(t.Ended.Sub(t.First)))

	h.measure(size, took, predicted)
	b.learnCost(p, h, t)
	if ending == Delivered {
		if b.residuals[class] == nil {
			b.residuals[class] = new(population)
		}
		b.residuals[class].add(p.subnet(), (took - predicted).Seconds())
	}
	if !excess {
		if h.OnTime++; h.OnTime%forgiveAfter == 0 && len(h.Excesses) > 0 {
			h.Excesses = h.Excesses[1:]
		}
		return
	}
	b.penalise(h, excessPenalty)
	if cold || t.Lossy || slices.Contains(h.Excesses, item) {
		return
	}
	h.Excesses, h.OnTime = last(append(h.Excesses, item), b.Persistence), 0
	if len(h.Excesses) == b.Persistence {
		b.demote(h, fmt.Sprintf("slow on %d items, the last taking %v for a predicted %v",
			b.Persistence, took.Round(time.Millisecond), predicted.Round(time.Millisecond)))
	}
}

// exceeds reports whether a time is beyond the prediction and its band.
func (b *Book) exceeds(p Peer, class transferClass, took, predicted time.Duration) bool {
	// The first test spares most calls the sorting behind the second.
	return took > predicted+narrowest(predicted) && took > predicted+b.band(p, class, predicted)
}

func narrowest(predicted time.Duration) time.Duration { return predicted/4 + minBand }

// band is what the rest of the population overruns its predictions by.
func (b *Book) band(p Peer, class transferClass, predicted time.Duration) time.Duration {
	ceiling := 2*predicted + maxBand
	if c := b.residuals[class]; c != nil {
		if residual, ok := c.quantile(bandQuantile, p.subnet()); ok {
			return min(max(seconds(residual), narrowest(predicted)), ceiling)
		}
	}
	return ceiling
}

// Overdue reports whether a fetch under way should be hedged. The size is the
// item's common one: a server earns more time only by bytes that it has sent.
func (b *Book) Overdue(p Peer, size int, t Transfer, now time.Time) bool {
	if b.Off || t.Began.IsZero() || !t.Ended.IsZero() {
		return false
	}
	if flowing := now.Sub(t.First); !t.First.IsZero() && flowing > b.Length && float64(t.Received) < float64(b.RateFloor)*flowing.Seconds() {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	h := b.peek(p.ID)
	rtt, size := h.pathRTT(), max(size, t.Received)
	// Being known as slow must not buy a server a longer wait.
	predicted, took := estimate(rtt, min(b.cost(h), b.usualCost), size), now.Sub(t.Sent)
	if t.Sent.IsZero() {
		predicted, took = connectRounds*rtt, now.Sub(t.Began)
	}
	return b.exceeds(p, classOf(size, rtt, h.Verdict == Lossy), took, predicted)
}

// Missed notes that a server had not delivered a critical fetch in time.
func (b *Book) Missed(id wire.Hash) {
	b.update(id, func(h *history) { b.penalise(h, missedPenalty) })
}

// Lacked notes that a server came back empty where others had posts. It may
// only be new, so this never demotes.
func (b *Book) Lacked(id wire.Hash) {
	b.update(id, func(h *history) { b.penalise(h, excessPenalty-min(excessPenalty, h.penalty(time.Now()))) })
}

// Lied demotes a server at once.
func (b *Book) Lied(id wire.Hash, reason string) {
	b.update(id, func(h *history) { b.demote(h, reason) })
}

func (b *Book) demote(h *history, reason string) {
	h.Reason, h.DemotedUntil, h.Preferred, h.Trials = reason, time.Now().Add(b.ChurnEvery), false, 0
}

func (h *history) demoted(now time.Time) bool { return now.Before(h.DemotedUntil) }

func (b *Book) penalise(h *history, points float64) {
	now := time.Now()
	h.Penalty, h.PenaltyAt, h.Trials = min(maxPenalty, h.penalty(now)+points), now, 0
}

// penalty fades with time alone, so that easy fetches cannot buy it off.
func (h *history) penalty(now time.Time) float64 {
	return h.Penalty * math.Exp2(-max(0, now.Sub(h.PenaltyAt).Hours())/penaltyHalfLife.Hours())
}
