package pow

import (
	"encoding/binary"
	"math/bits"

	"github.com/hv-edge/hv-edge/node/internal/pow/digest"
	"github.com/hv-edge/hv-edge/node/internal/pow/lanes"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// sieve computes Hash for the salts that its plan finds cheap, and drops the
// rest. Chains wait in a queue for each algorithm until they fill a batch, so
// a few hundred are under way at once.
type sieve struct {
	hasher  lanes.Hasher
	routes  *routes
	subject wire.Hash
	next    uint64 // salt
	// finished is called with each chain that reaches its end.
	finished func(wire.Salt, wire.Hash)

	queues [dropped + 1]queue
	seeds  lanes.Batch
}

// The two queues that follow the algorithms'.
const (
	complete = digest.Count + iota
	dropped
)

// queue is two parallel slices, so that its tail is a batch as it lies.
type queue struct {
	states [][32]byte
	chains []chain
}

type chain struct {
	salt uint64
	// stage is twice the rounds begun, less one if the round has another run
	// after the one that the chain is queued for.
	stage uint8
}

// routes says where a chain goes next, by its stage and its state's choice of
// algorithm and runs. Branches could not be predicted, and a table has none.
type routes [2*rounds + 1][digest.Count][2]struct{ queue, stage uint8 }

func newRoutes(p plan) *routes {
	var r routes
	for stage := range uint8(len(r)) {
		for algorithm := range uint8(digest.Count) {
			for extra := range uint8(2) {
				switch to := &r[stage][algorithm][extra]; {
				case stage%2 == 1:
					to.stage = stage + 1 // and route adds the queue that it comes from
				case stage == 2*rounds:
					to.queue = complete
				case extra < p[stage/2][algorithm]:
					to.queue, to.stage = algorithm, stage+2-extra
				default:
					to.queue = dropped
				}
			}
		}
	}
	return &r
}

// advance starts a batch of new chains, and runs queues until none is full.
func (s *sieve) advance() {
	var chains [lanes.Width]chain
	for i := range chains {
		chains[i].salt = s.next + uint64(i)
	}
	s.hasher.Seed(&s.seeds, (*[32]byte)(&s.subject), s.next)
	s.next += lanes.Width
	for full := s.route(&s.seeds, &chains, 0); full != 0; {
		algorithm := uint8(bits.TrailingZeros32(full))
		q := &s.queues[algorithm]
		rest := len(q.chains) - lanes.Width
		states, chains := (*lanes.Batch)(q.states[rest:]), (*[lanes.Width]chain)(q.chains[rest:])
		q.truncate(rest)
		s.hasher.Sum(states, digest.Algorithm(algorithm))
		// A chain that rejoins this queue overwrites only a place already read.
		full = s.route(states, chains, algorithm)
	}

	done := &s.queues[complete]
	for i, c := range done.chains {
		s.finished(saltOf(c.salt), done.states[i])
	}
	done.truncate(0)
	s.queues[dropped].truncate(0)
}

// route queues a batch, and returns a bit for each algorithm whose queue is full.
func (s *sieve) route(states *lanes.Batch, chains *[lanes.Width]chain, from uint8) (full uint32) {
	for i, c := range chains {
		algorithm, runs := choose(&states[i])
		to := s.routes[c.stage][algorithm][runs-1]
		q := &s.queues[to.queue+c.stage%2*from]
		q.states = append(q.states, states[i])
		q.chains = append(q.chains, chain{c.salt, to.stage})
	}
	for algorithm := range digest.Count {
		full |= uint32(lanes.Width-1-len(s.queues[algorithm].chains)) >> 31 << algorithm
	}
	return full
}

func (q *queue) truncate(n int) { q.states, q.chains = q.states[:n], q.chains[:n] }

func saltOf(n uint64) (salt wire.Salt) {
	binary.LittleEndian.PutUint64(salt[:], n)
	return salt
}
