package post

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Author is a user's signing key.
type Author struct {
	ID wire.Hash // the client id

	key, commitment wire.Hash
	private         ed25519.PrivateKey
}

// NewAuthor takes an Ed25519 seed, and a commitment to post-quantum keys, which
// is zero for an author who has none.
func NewAuthor(seed, commitment wire.Hash) *Author {
	private := ed25519.NewKeyFromSeed(seed[:])
	key := wire.Hash(private.Public().(ed25519.PublicKey))
	return &Author{ID: wire.Sum(key[:], commitment[:]), key: key, commitment: commitment, private: private}
}

// Write makes a post for the timelines with those base ids.
func (a *Author) Write(html string, links []wire.Hash, at wire.Millis) (*Post, error) {
	switch {
	case len(html) > MaxLength:
		return nil, fmt.Errorf("post of %d bytes is over the limit of %d", len(html), MaxLength)
	case !utf8.ValidString(html):
		return nil, errors.New("post is not UTF-8")
	case len(links) > MaxLinks:
		return nil, fmt.Errorf("post links %d timelines, its author's included, and the limit is %d", len(links), MaxLinks)
	}
	return a.Sign(Header{Time: at, Length: len(html), Links: links}, []byte(html))
}

// Sign is Write without its checks: the header is taken as given, but for its keys.
func (a *Author) Sign(h Header, content []byte) (*Post, error) {
	h.Key, h.Commitment = a.key, a.commitment
	signed := signedHeader{Header: h}
	signed.Mechanism.Direct = &struct{}{}
	passwords := append([]wire.Hash{a.ID}, h.Links...)
	header, err := encrypt(wire.Compress(wire.JSON(signed)), passwords)
	if err != nil {
		return nil, err
	}
	body, err := encrypt(wire.Compress(content), passwords)
	if err != nil {
		return nil, err
	}

	headerHash, bodyHash := wire.Sum(header), wire.Sum(body)
	hash := wire.Sum(headerHash[:], bodyHash[:])
	signature := ed25519.Sign(a.private, hash[:])
	id := wire.Sum(signature)
	sealed, err := Parse(slices.Concat(id[:], signature, []byte{1}, headerHash[:], bodyHash[:],
		wire.Uint32(len(header)), wire.Uint32(len(body)), header, body))
	if err != nil {
		return nil, err
	}
	return &Post{Sealed: sealed, Header: h, password: a.ID}, nil
}
