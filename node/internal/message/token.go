package message

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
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

// Token is what a server signs for a client to bring back: a pointer to a
// ClaimToken, CommitToken, HealToken or CacheToken.
type Token interface {
	// Preimage returns the bytes whose hash is signed.
	Preimage() []byte
	grant() *Grant
}

// ClaimToken is permission to commit one post.
type ClaimToken struct {
	Grant
	Post wire.Hash `json:"post_id"`
}

// Preimage implements Token.
func (t *ClaimToken) Preimage() []byte {
	return t.preimage(t.Post[:], []byte("SubmitPostClaimTokenV1"))
}

// CommitToken is the receipt for a stored post.
type CommitToken struct {
	Grant
	Post wire.Hash `json:"post_id"`
}

// Preimage implements Token.
func (t *CommitToken) Preimage() []byte {
	return t.preimage(t.Post[:], []byte("SubmitPostCommitTokenV1"))
}

// HealToken is permission to send some of the posts that a donor's header lists.
type HealToken struct {
	Grant
	Donor  wire.Signature `json:"donor_header_signature"`
	Needed wire.IDs       `json:"needed_post_ids"`
}

// Preimage implements Token.
func (t *HealToken) Preimage() []byte {
	return t.preimage(t.Donor[:], []byte("HealPostBundleClaimTokenV1"), wire.JoinIDs(t.Needed))
}

// CacheToken asks for copies of a location, from originators other than those Held.
type CacheToken struct {
	Grant
	Expires wire.Millis `json:"expires_at"`
	Held    wire.IDs    `json:"already_cached_peer_ids"`
}

// Preimage implements Token.
func (t *CacheToken) Preimage() []byte {
	return t.preimage(t.Expires.Bytes(), []byte("CacheRequestToken"), wire.JoinIDs(t.Held))
}

// SignToken makes the token the signer's, whose record is self.
func SignToken(t Token, signer *peer.Identity, self peer.Record) {
	t.grant().Peer = self
	t.grant().Signature = signer.Sign(wire.Sum(t.Preimage()))
}

// VerifyToken checks that the server with that id issued the token, for a valid location.
func VerifyToken(t Token, issuer wire.Hash, rules wire.Rules, now time.Time) error {
	g := t.grant()
	if g.Peer.ID != issuer {
		return errors.New("token is another server's")
	}
	if err := g.Location.Validate(); err != nil {
		return fmt.Errorf("token's location: %w", err)
	}
	if !peer.Signed(g.Peer.Key, wire.Sum(t.Preimage()), g.Signature) {
		return errors.New("token's signature is wrong")
	}
	if err := g.Peer.Verify(rules, now); err != nil {
		return fmt.Errorf("token's issuer: %w", err)
	}
	return nil
}
