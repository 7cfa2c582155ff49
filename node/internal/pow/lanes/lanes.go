// Package lanes runs the proof of work's hash functions on several states at
// once, one in each lane of the CPU's vector registers. Package digest defines
// the answers, and supplies them wherever there is no kernel.
package lanes

//go:generate go run ./gen

import (
	"encoding/binary"

	"github.com/zeebo/blake3"

	"github.com/hv-edge/hv-edge/node/internal/pow/digest"
)

// Width is the number of states in a Batch.
const Width = 16

// Batch is states that go through the same function.
type Batch = [Width][32]byte

// Hasher hashes batches in place. It is not safe for concurrent use.
type Hasher interface {
	// Seed sets state i to the BLAKE3 hash of subject followed by salt+i, little-endian.
	Seed(b *Batch, subject *[32]byte, salt uint64)
	// Sum replaces each state with its digest.
	Sum(b *Batch, algorithm digest.Algorithm)
}

// Engine is one way of hashing batches.
type Engine struct {
	Name string
	New  func() Hasher
}

// Engines returns those that this CPU can run, fastest first. The last is portable.
func Engines() []Engine {
	return append(vectorEngines(), Engine{"portable", func() Hasher { return portable{} }})
}

type portable struct{}

func (portable) Seed(b *Batch, subject *[32]byte, salt uint64) {
	var message [40]byte
	copy(message[:], subject[:])
	for i := range b {
		binary.LittleEndian.PutUint64(message[32:], salt+uint64(i))
		b[i] = blake3.Sum256(message[:])
	}
}

func (portable) Sum(b *Batch, algorithm digest.Algorithm) {
	for i := range b {
		b[i] = algorithm.Sum(b[i])
	}
}
