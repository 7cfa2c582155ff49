// Package digest holds the 17 hash functions of Hashiverse's proof of work.
//
// The work only ever hashes 32 bytes and keeps the first 32 bytes of the
// result, so the functions written here handle that one size, with the padding
// laid out in advance. None of them allocates.
package digest

import (
	"crypto/sha256"
	"crypto/sha3"
	"crypto/sha512"
	"encoding/binary"

	"github.com/zeebo/blake3"
	"golang.org/x/crypto/blake2b"
	"golang.org/x/crypto/blake2s"
)

// Algorithm numbers a hash function as the protocol does.
type Algorithm uint8

// The algorithms, in protocol order.
const (
	BLAKE2s256 Algorithm = iota
	BLAKE2b512
	SHA256
	SHA384
	SHA512
	SHA3x256
	SHA3x384
	SHA3x512
	Keccak256
	Keccak384
	Keccak512
	Groestl256
	Groestl512
	Whirlpool
	Skein256
	Skein512
	BLAKE3
)

// Count is the number of algorithms.
const Count = 17

// Sum returns the first 32 bytes of the digest of in. It panics unless a is
// below Count.
func (a Algorithm) Sum(in [32]byte) [32]byte {
	switch a {
	case BLAKE2s256:
		return blake2s.Sum256(in[:])
	case BLAKE2b512:
		sum := blake2b.Sum512(in[:])
		return [32]byte(sum[:])
	case SHA256:
		return sha256.Sum256(in[:])
	case SHA384:
		sum := sha512.Sum384(in[:])
		return [32]byte(sum[:])
	case SHA512:
		sum := sha512.Sum512(in[:])
		return [32]byte(sum[:])
	case SHA3x256:
		return sha3.Sum256(in[:])
	case SHA3x384:
		sum := sha3.Sum384(in[:])
		return [32]byte(sum[:])
	case SHA3x512:
		sum := sha3.Sum512(in[:])
		return [32]byte(sum[:])
	case Keccak256:
		return keccak(load(in), 256).bytes()
	case Keccak384:
		return keccak(load(in), 384).bytes()
	case Keccak512:
		return keccak(load(in), 512).bytes()
	case Groestl256:
		return groestl256(load(in)).bytes()
	case Groestl512:
		return groestl512(load(in)).bytes()
	case Whirlpool:
		return whirlpool(load(in)).bytes()
	case Skein256:
		return skein256(load(in)).bytes()
	case Skein512:
		return skein512(load(in)).bytes()
	case BLAKE3:
		return blake3.Sum256(in[:])
	}
	panic("digest: no such algorithm")
}

// words is 32 bytes read as little-endian words.
type words [4]uint64

func load(in [32]byte) (w words) {
	for i := range w {
		w[i] = binary.LittleEndian.Uint64(in[8*i:])
	}
	return w
}

func (w words) bytes() (out [32]byte) {
	for i, word := range w {
		binary.LittleEndian.PutUint64(out[8*i:], word)
	}
	return out
}
