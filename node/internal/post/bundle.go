package post

import (
	"errors"
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Bundle is a header, and the encoded posts in the order that it lists them.
type Bundle struct {
	BundleHeader
	Posts [][]byte
}

// ParseBundle decodes a bundle, whose memory the posts share. It verifies nothing.
func ParseBundle(encoded []byte) (*Bundle, error) {
	b := new(Bundle)
	body, err := wire.ParseFrame(encoded, &b.BundleHeader)
	if err != nil {
		return nil, fmt.Errorf("bundle: %w", err)
	}
	if b.Posts, err = b.Split(b.IDs, body); err != nil {
		return nil, err
	}
	return b, nil
}

// Bytes returns the encoded bundle.
func (b *Bundle) Bytes() []byte { return wire.Frame(b.json(), b.Posts...) }

// Add appends an encoded post that is not yet listed, to a bundle of fewer than wire.MaxList.
// The header then needs signing.
func (b *Bundle) Add(encoded []byte, healed bool) {
	id := wire.Hash(encoded)
	b.IDs, b.Lengths, b.Posts = append(b.IDs, id), append(b.Lengths, uint32(len(encoded))), append(b.Posts, encoded)
	if healed {
		b.Healed = append(b.Healed, id)
	}
}

// Open returns post number i, if it is the one listed and belonged in the
// location when the header was signed. The header must have been verified.
func (b *Bundle) Open(i int, rules wire.Rules, l bucket.Location) (*Post, error) {
	sealed, err := Parse(b.Posts[i])
	if err != nil {
		return nil, err
	}
	if sealed.ID != b.IDs[i] {
		return nil, errors.New("post is not the one that its bundle lists")
	}
	return sealed.OpenIn(l, b.Time.Add(rules.FutureLimit))
}

// Verify checks the header, and opens every post. It leaves their bodies encrypted.
func (b *Bundle) Verify(rules wire.Rules, l bucket.Location, now time.Time) error {
	if err := b.BundleHeader.Verify(rules, l, now); err != nil {
		return err
	}
	for i := range b.Posts {
		if _, err := b.Open(i, rules, l); err != nil {
			return fmt.Errorf("post %v: %w", b.IDs[i], err)
		}
	}
	return nil
}
