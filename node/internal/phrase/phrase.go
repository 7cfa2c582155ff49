// Package phrase derives a user's keys from a key phrase, as stock clients do.
package phrase

import (
	"slices"

	"filippo.io/mldsa"
	"github.com/zeebo/blake3"
	"golang.org/x/crypto/argon2"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Keys returns the Ed25519 seed, and the commitment to two post-quantum public keys. The
// user's id hashes that in, so those keys must be derived although nothing signs with them.
func Keys(phrase string) (seed, commitment wire.Hash, err error) {
	master := argon2.IDKey([]byte(phrase), []byte("hashiverse-global-salt"), 2, 19456, 1, 32)
	derive := func(algorithm string) (key wire.Hash) {
		blake3.DeriveKey("hashiverse-pk-"+algorithm, master, key[:])
		return key
	}
	latticeSeed := derive("dilithium")
	lattice, err := mldsa.NewPrivateKey(mldsa.MLDSA44(), latticeSeed[:])
	if err != nil {
		return seed, commitment, err
	}
	first, second := wire.Sum(falconPublicKey(derive("falcon"))), wire.Sum(lattice.PublicKey().Bytes())
	return derive("ed25519"), wire.Hash(slices.Concat(first[:16], second[:16])), nil
}
