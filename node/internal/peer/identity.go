package peer

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"slices"
	"time"

	voi "github.com/oasisprotocol/curve25519-voi/primitives/ed25519"

	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// PublicIdentity is what a server shows of its identity.
type PublicIdentity struct {
	pow.Server
	Stamp pow.Stamp
}

// Prove returns the id that the identity yields, if its work reaches minBits.
func (p PublicIdentity) Prove(minBits uint8) (wire.Hash, error) {
	work := p.Stamp.Work(p.Server)
	if bits := pow.Bits(work); bits < minBits {
		return wire.Hash{}, fmt.Errorf("identity has %d bits of work, and this network needs %d", bits, minBits)
	}
	return IDOf(work), nil
}

// IDOf turns an identity's work hash into its id. Reversing it moves the zeros
// to the end, so that ids spread evenly over the key space.
func IDOf(work wire.Hash) wire.Hash {
	slices.Reverse(work[:])
	return work
}

// Signed reports whether the holder of key signed the hash.
func Signed(key, hash wire.Hash, signature wire.Signature) bool {
	return ed25519.Verify(key[:], hash[:], signature[:])
}

// Identity is a server's signing key, and the work that turns it into a place in
// the network. It never changes.
type Identity struct {
	PublicIdentity
	ID   wire.Hash
	Bits uint8

	private ed25519.PrivateKey
}

// MineIdentity makes a new identity worth at least bits.
func MineIdentity(ctx context.Context, searcher pow.Searcher, bits uint8, now time.Time) (*Identity, error) {
	seed := wire.Random()
	private := ed25519.NewKeyFromSeed(seed[:])
	public := PublicIdentity{
		// We hold no post-quantum keys; the stock server writes zeros for that too.
		Server: pow.Server{Key: wire.Hash(private.Public().(ed25519.PublicKey))},
		Stamp:  pow.Stamp{Sponsor: wire.Random(), Time: wire.MillisOf(now), Content: wire.Random()},
	}
	salt, err := searcher.Search(ctx, public.Stamp.Subject(public.Server), bits)
	if err != nil {
		return nil, fmt.Errorf("mining an identity: %w", err)
	}
	public.Stamp.Salt = salt
	return assemble(private, public), nil
}

func assemble(private ed25519.PrivateKey, public PublicIdentity) *Identity {
	work := public.Stamp.Work(public.Server)
	return &Identity{PublicIdentity: public, ID: IDOf(work), Bits: pow.Bits(work), private: private}
}

// Sign signs a hash.
func (i *Identity) Sign(hash wire.Hash) wire.Signature { return i.SignBytes(hash[:]) }

// SignBytes signs a message as it is. Every response needs a signature, and voi's
// vector code gives the standard library's in 60% of the time.
func (i *Identity) SignBytes(message []byte) wire.Signature {
	return wire.Signature(voi.Sign(voi.PrivateKey(i.private), message))
}
