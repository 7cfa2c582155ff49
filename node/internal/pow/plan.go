package pow

import (
	"math"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/pow/digest"
	"github.com/hv-edge/hv-edge/node/internal/pow/lanes"
)

// costs is how long a batch takes on this CPU.
type costs struct {
	seed time.Duration
	sum  [digest.Count]time.Duration
}

// measure takes under a millisecond. A wrong figure slows a search, and never
// changes an answer.
func measure(hasher lanes.Hasher) (c costs) {
	var b lanes.Batch
	c.seed = fastest(func() { hasher.Seed(&b, new([32]byte), 0) })
	for algorithm := range c.sum {
		c.sum[algorithm] = fastest(func() { hasher.Sum(&b, digest.Algorithm(algorithm)) })
	}
	return c
}

func fastest(work func()) time.Duration {
	best := time.Duration(math.MaxInt64)
	for range 5 {
		start := time.Now()
		work()
		best = min(best, time.Since(start))
	}
	return best
}

// plan says, for each round and algorithm, how many runs a chain is worth.
//
// Every finished chain has the same chance of winning, so the aim is to finish
// the most. A chain is worth a round only if that costs no more than taking a
// new salt to the end of the same round would, on average.
type plan [rounds][digest.Count]uint8

func newPlan(c costs) (p plan) {
	var prices []time.Duration // of the equally likely rounds
	for _, once := range c.sum {
		prices = append(prices, once, 2*once)
	}
	slices.Sort(prices)

	average := c.seed
	for round := range p {
		// One chain for each price arrives here. Those that go on bear the cost of all.
		spent := average * time.Duration(len(prices))
		for kept, price := range prices {
			if kept > 0 && price > average {
				break
			}
			spent += price
			average = spent / time.Duration(kept+1)
		}
		for algorithm, once := range c.sum {
			for runs := uint8(1); runs <= 2 && time.Duration(runs)*once <= average; runs++ {
				p[round][algorithm] = runs
			}
		}
	}
	return p
}
