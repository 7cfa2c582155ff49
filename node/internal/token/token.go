// Package token holds what servers sign for clients to bring back: leave to
// commit, heal or cache, and the receipt for a post.
package token

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/identity"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Grant is the part that all tokens share.
type Grant struct {
	Peer      peer.Record     `json:"peer"` // the issuer
	Location  bucket.Location `json:"bucket_location"`
	Signature wire.Signature  `json:"token_signature"`
}

func (g *Grant) grant() *Grant { return g }

func (g *Grant) preimage(terms ...[]byte) []byte {
	location := g.Location.Hash()
	return slices.Concat(g.Peer.ID[:], location[:], slices.Concat(terms...))
}

// Token is a pointer to a Claim, Commit, Heal or Cache.
type Token interface {
	// Preimage returns the bytes whose hash is signed.
	Preimage() []byte
	grant() *Grant
}

// Claim is leave to commit one post.
type Claim struct {
	Grant
	Post wire.Hash `json:"post_id"`
}

// Preimage implements Token.
func (t *Claim) Preimage() []byte { return t.preimage(t.Post[:], []byte("SubmitPostClaimTokenV1")) }

// Commit is the receipt for a stored post.
type Commit struct {
	Grant
	Post wire.Hash `json:"post_id"`
}

// Preimage implements Token.
func (t *Commit) Preimage() []byte { return t.preimage(t.Post[:], []byte("SubmitPostCommitTokenV1")) }

// Heal is leave to send some of the posts that a donor's header lists.
type Heal struct {
	Grant
	Donor  wire.Signature `json:"donor_header_signature"`
	Needed codec.IDs      `json:"needed_post_ids"`
}

// Preimage implements Token.
func (t *Heal) Preimage() []byte {
	return t.preimage(t.Donor[:], []byte("HealPostBundleClaimTokenV1"), codec.Join(t.Needed))
}

// Cache asks for copies of a location, from originators other than those Held.
type Cache struct {
	Grant
	Expires wire.Millis `json:"expires_at"`
	Held    codec.IDs   `json:"already_cached_peer_ids"`
}

// Preimage implements Token.
func (t *Cache) Preimage() []byte {
	return t.preimage(t.Expires.Bytes(), []byte("CacheRequestToken"), codec.Join(t.Held))
}

// Sign makes the token the signer's, whose record is self.
func Sign(t Token, signer *identity.Identity, self peer.Record) {
	t.grant().Peer = self
	t.grant().Signature = signer.Sign(wire.Sum(t.Preimage()))
}

// Verify checks that the server with that id issued the token, for a valid location.
func Verify(t Token, issuer wire.Hash, rules network.Rules, now time.Time) error {
	g := t.grant()
	if g.Peer.ID != issuer {
		return errors.New("token is another server's")
	}
	if err := g.Location.Validate(); err != nil {
		return fmt.Errorf("token's location: %w", err)
	}
	if !identity.Signed(g.Peer.Key, wire.Sum(t.Preimage()), g.Signature) {
		return errors.New("token's signature is wrong")
	}
	if err := g.Peer.Verify(rules, now); err != nil {
		return fmt.Errorf("token's issuer: %w", err)
	}
	return nil
}
