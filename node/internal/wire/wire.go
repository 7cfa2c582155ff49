// Package wire holds the values that every Hashiverse message is made of, their
// binary, JSON and compressed forms, and the rules of each network.
package wire

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/bits"
	"time"

	"github.com/zeebo/blake3"
)

// Hash is 32 bytes, hex in JSON. Ids, public keys and commitments share the form.
type Hash [32]byte

// Salt is the part of a proof of work that a search varies.
type Salt [8]byte

// Signature is an Ed25519 signature.
type Signature [64]byte

// Millis is an instant, in milliseconds since the Unix epoch.
type Millis int64

// Sum is the BLAKE3 hash of the parts, joined with nothing between them.
func Sum(parts ...[]byte) Hash {
	if len(parts) == 1 {
		return blake3.Sum256(parts[0])
	}
	joined := make([]byte, 0, 256) // on the stack, unless the parts are long
	for _, part := range parts {
		joined = append(joined, part...)
	}
	return blake3.Sum256(joined)
}

// Random returns 32 secret bytes.
func Random() (h Hash) {
	rand.Read(h[:])
	return h
}

// MillisOf rounds t down to a millisecond.
func MillisOf(t time.Time) Millis { return Millis(t.UnixMilli()) }

// ReadMillis reads the first 8 bytes of b.
func ReadMillis(b []byte) Millis { return Millis(binary.BigEndian.Uint64(b)) }

// Bytes returns the form that is hashed and sent: 8 bytes, big-endian.
func (m Millis) Bytes() []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(m)) }

// Add returns the instant d later. Apply it to our own clock's readings only:
// a time from the network may be large enough to wrap.
func (m Millis) Add(d time.Duration) Millis { return m + Millis(d.Milliseconds()) }

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText writes lower-case hex.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// MarshalText writes lower-case hex.
func (s Salt) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// MarshalText writes lower-case hex.
func (s Signature) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// UnmarshalText reads hex of the exact length.
func (h *Hash) UnmarshalText(text []byte) error { return decodeHex(h[:], text) }

// UnmarshalText reads hex of the exact length.
func (s *Salt) UnmarshalText(text []byte) error { return decodeHex(s[:], text) }

// UnmarshalText reads hex of the exact length.
func (s *Signature) UnmarshalText(text []byte) error { return decodeHex(s[:], text) }

func decodeHex(into, text []byte) error {
	if len(text) != 2*len(into) {
		return fmt.Errorf("%d hex digits, want %d", len(text), 2*len(into))
	}
	_, err := hex.Decode(into, text)
	return err
}

// Agreement counts the leading bits that two ids share. It is the protocol's
// only measure of nearness.
func Agreement(a, b Hash) int {
	for i := range a {
		if differs := a[i] ^ b[i]; differs != 0 {
			return 8*i + bits.LeadingZeros8(differs)
		}
	}
	return 8 * len(a)
}
