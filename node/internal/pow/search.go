package pow

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// batch is how many salts a worker tries between looks at its context.
	batch = 64
	// Up to trivialBits, a second worker would start after the first had finished.
	trivialBits = 6
)

// Searcher looks for work. The zero value uses every core.
type Searcher struct {
	// Background yields to everything else: the search runs at the lowest
	// scheduling priority, and leaves one core alone if there are several.
	Background bool
	// Tries, if set, counts the salts tried.
	Tries *atomic.Uint64
}

// Search returns a salt worth at least bits, or the context's error. Searches
// start at random, since stock servers refuse a salt that anyone used lately.
func (s Searcher) Search(ctx context.Context, subject wire.Hash, bits uint8) (wire.Salt, error) {
	workers := runtime.GOMAXPROCS(0)
	if bits <= trivialBits {
		workers = 1
	} else if s.Background {
		workers = max(1, workers-1)
	}

	searching, stop := context.WithCancel(ctx)
	defer stop()
	found := make(chan wire.Salt, workers)
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			if salt, ok := s.scan(searching, subject, bits); ok {
				found <- salt
				stop()
			}
		})
	}
	group.Wait()
	if len(found) == 0 {
		return wire.Salt{}, ctx.Err()
	}
	return <-found, nil
}

func (s Searcher) scan(ctx context.Context, subject wire.Hash, bits uint8) (salt wire.Salt, ok bool) {
	if s.Background {
		lowerPriority()
	}
	rand.Read(salt[:])
	for ctx.Err() == nil {
		for range batch {
			binary.LittleEndian.PutUint64(salt[:], binary.LittleEndian.Uint64(salt[:])+1)
			if Bits(Hash(subject, salt)) >= bits {
				return salt, true
			}
		}
		if s.Tries != nil {
			s.Tries.Add(batch)
		}
		if s.Background {
			runtime.Gosched()
		}
	}
	return salt, false
}
