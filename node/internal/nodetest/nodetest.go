// Package nodetest holds what the node's tests share.
package nodetest

import (
	"encoding/hex"
	"math/rand/v2"
	"testing"
)

// Hex is bytes that JSON holds as hex.
type Hex []byte

// UnmarshalText decodes hex.
func (h *Hex) UnmarshalText(text []byte) (err error) {
	*h, err = hex.AppendDecode(nil, text)
	return err
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Random is a source of test input that is the same on every run.
type Random struct{ *rand.Rand }

// NewRandom returns the source at its start.
func NewRandom() Random { return Random{rand.New(rand.NewPCG(1, 2))} }

// Bytes returns n bytes.
func (r Random) Bytes(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

// Bool tosses a coin.
func (r Random) Bool() bool { return r.IntN(2) == 0 }
