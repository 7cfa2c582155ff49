// Package bundle holds one server's signed copy of one bucket's posts.
package bundle

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Bundle is a header, and the encoded posts in the order that it lists them.
type Bundle struct {
	Header
	Posts [][]byte
}

// Parse decodes a bundle, whose memory the posts share. It verifies nothing.
func Parse(encoded []byte) (*Bundle, error) {
	b := new(Bundle)
	r := codec.NewReader(encoded)
	r.Version()
	headerSize, bodySize := r.Uint(8), r.Uint(8)
	r.JSON(headerSize, &b.Header)
	body := r.Take(bodySize)
	err := r.End()
	if err != nil {
		return nil, fmt.Errorf("bundle: %w", err)
	}
	if b.Posts, err = b.Split(b.IDs, body); err != nil {
		return nil, err
	}
	return b, nil
}

// Bytes returns the encoded bundle.
func (b *Bundle) Bytes() []byte {
	header, body := b.json(), bytes.Join(b.Posts, nil)
	return bytes.Join([][]byte{{1}, codec.Uint64(len(header)), codec.Uint64(len(body)), header, body}, nil)
}

// Add appends a post that is not yet listed, to a bundle of fewer than codec.MaxList.
// The header then needs signing.
func (b *Bundle) Add(p *post.Sealed, healed bool) {
	b.IDs = append(b.IDs, p.ID)
	b.Lengths = append(b.Lengths, uint32(len(p.Bytes())))
	b.Posts = append(b.Posts, p.Bytes())
	if healed {
		b.Healed = append(b.Healed, p.ID)
	}
}

// Open returns post number i, if it is the one listed and belonged in the
// location when the header was signed. The header must have been verified.
func (b *Bundle) Open(i int, rules network.Rules, l bucket.Location) (*post.Post, error) {
	sealed, err := post.Parse(b.Posts[i])
	if err != nil {
		return nil, err
	}
	if sealed.ID != b.IDs[i] {
		return nil, errors.New("post is not the one that its bundle lists")
	}
	return sealed.OpenIn(l, b.Time.Add(rules.FutureLimit))
}

// Verify checks the header, and opens every post. It leaves their bodies encrypted.
func (b *Bundle) Verify(rules network.Rules, l bucket.Location, now time.Time) error {
	if err := b.Header.Verify(rules, l, now); err != nil {
		return err
	}
	for i := range b.Posts {
		if _, err := b.Open(i, rules, l); err != nil {
			return fmt.Errorf("post %v: %w", b.IDs[i], err)
		}
	}
	return nil
}

// Lists reports whether the header names the post.
func (h *Header) Lists(id wire.Hash) bool { return slices.Contains(h.IDs, id) }
