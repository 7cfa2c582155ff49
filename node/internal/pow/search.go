package pow

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/hv-edge/hv-edge/node/internal/pow/lanes"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// Up to trivialBits, plain tries finish before a sieve would have filled.
	trivialBits = 5
	// Up to soloBits, a second worker would start after the first had finished.
	soloBits = 9
	// stint is how many tries a worker makes between looks at its context.
	stint = 256
)

var (
	engine       = lanes.Engines()[0]
	engineRoutes = sync.OnceValue(func() *routes { return newRoutes(newPlan(measure(engine.New()))) })
)

// Searcher looks for work. The zero value uses every core.
type Searcher struct {
	// Background yields to everything else: the search runs at the lowest
	// scheduling priority, and leaves one core alone if there are several.
	Background bool
	// Tries, if set, counts the salts followed to the end of their chain. Each
	// has one chance in 2^bits.
	Tries *atomic.Uint64
}

// Search returns a salt worth at least bits, or the context's error. Searches
// start at random, since stock servers refuse a salt that anyone used lately.
func (s Searcher) Search(ctx context.Context, subject wire.Hash, bits uint8) (wire.Salt, error) {
	if bits <= trivialBits {
		return s.guess(ctx, subject, bits)
	}
	workers := cores()
	if bits <= soloBits {
		workers = 1
	} else if s.Background {
		workers = max(1, workers-1)
	}
	if s.Background && bits >= lengthyBits {
		addProcessors(workers)
		defer addProcessors(-workers)
	}

	searching, stop := context.WithCancel(ctx)
	defer stop()
	routes, found := engineRoutes(), make(chan wire.Salt, workers)
	work := func() {
		if salt, ok := s.sift(searching, routes, subject, bits); ok {
			found <- salt
			stop()
		}
	}
	var group sync.WaitGroup
	for range workers {
		if s.Background {
			group.Go(func() { atLowPriority(work) })
		} else {
			group.Go(work)
		}
	}
	group.Wait()
	if len(found) == 0 {
		return wire.Salt{}, ctx.Err()
	}
	return <-found, nil
}

func (s Searcher) guess(ctx context.Context, subject wire.Hash, bits uint8) (wire.Salt, error) {
	for ctx.Err() == nil {
		s.count(1)
		if salt := saltOf(rand.Uint64()); Bits(Hash(subject, salt)) >= bits {
			return salt, nil
		}
	}
	return wire.Salt{}, ctx.Err()
}

func (s Searcher) sift(ctx context.Context, routes *routes, subject wire.Hash, bits uint8) (winner wire.Salt, ok bool) {
	var tries uint64
	sieve := sieve{hasher: engine.New(), routes: routes, subject: subject, next: rand.Uint64()}
	sieve.finished = func(salt wire.Salt, work wire.Hash) {
		tries++
		// Checking the winner costs one try, and nothing then rests on the kernels.
		if Bits(work) >= bits && Hash(subject, salt) == work {
			winner, ok = salt, true
		}
	}
	for !ok && ctx.Err() == nil {
		for tries = 0; !ok && tries < stint; {
			sieve.advance()
		}
		s.count(tries)
		if s.Background && bits < lengthyBits {
			runtime.Gosched()
		}
	}
	return winner, ok
}

// Try runs the search of one core on that engine, with no goal, until ctx ends.
// It calls each with every try.
func Try(ctx context.Context, engine lanes.Engine, subject wire.Hash, each func(salt wire.Salt, work wire.Hash)) {
	hasher := engine.New()
	sieve := sieve{hasher: hasher, routes: newRoutes(newPlan(measure(hasher))), subject: subject, next: rand.Uint64(), finished: each}
	for ctx.Err() == nil {
		sieve.advance()
	}
}

func (s Searcher) count(tries uint64) {
	if s.Tries != nil {
		s.Tries.Add(tries)
	}
}
