// Package pow measures and searches for Hashiverse's proof of work.
package pow

import (
	"github.com/hv-edge/hv-edge/node/internal/pow/digest"
	"github.com/hv-edge/hv-edge/node/internal/pow/lanes"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const rounds = 5

// Hash returns the work hash of a salt, for the data whose hash is subject.
func Hash(subject wire.Hash, salt wire.Salt) wire.Hash {
	var seed [len(subject) + len(salt)]byte
	copy(seed[:], subject[:])
	copy(seed[len(subject):], salt[:])

	state := wire.Sum(seed[:])
	for range rounds {
		algorithm, runs := choose((*[32]byte)(&state))
		for range runs {
			state = lanes.Sum(algorithm, state)
		}
	}
	return state
}

// choose lets the state pick a round's algorithm, and whether it runs once or twice.
func choose(state *[32]byte) (algorithm digest.Algorithm, runs uint8) {
	return digest.Algorithm(state[0] % digest.Count), 1 + state[1]%2
}

// Bits is the worth of a work hash: its leading zero bits, at most 255.
func Bits(work wire.Hash) uint8 { return uint8(min(wire.Agreement(work, wire.Hash{}), 255)) }
