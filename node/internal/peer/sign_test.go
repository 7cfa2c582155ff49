package peer

import (
	"crypto/ed25519"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestSignaturesAreTheStandardLibrarys(t *testing.T) {
	var hash wire.Hash
	for range 200 {
		signer := Identity{private: ed25519.NewKeyFromSeed(hash[:])}
		hash = wire.Sum(hash[:])
		if got, want := signer.Sign(hash), wire.Signature(ed25519.Sign(signer.private, hash[:])); got != want {
			t.Fatalf("signed %v as %x, want %x", hash, got, want)
		}
	}
}
