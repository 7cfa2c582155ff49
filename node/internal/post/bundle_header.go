package post

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// BundleHeader is a server's signed list of a bucket's posts.
type BundleHeader struct {
	Time       wire.Millis       `json:"time_millis"` // of signing
	Location   wire.Hash         `json:"location_id"`
	Overflowed bool              `json:"overflowed"` // finer buckets hold more
	Sealed     bool              `json:"sealed"`     // no more claims are granted
	Count      uint8             `json:"num_posts"`
	IDs        wire.IDs          `json:"encoded_post_ids"`
	Lengths    wire.List[uint32] `json:"encoded_post_lengths"`
	Healed     wire.IDs          `json:"encoded_post_healed"`
	Peer       peer.Record       `json:"peer"` // the originator
	Signature  wire.Signature    `json:"signature"`
}

// Sign dates the header and makes it the signer's, whose record is self.
func (h *BundleHeader) Sign(signer *peer.Identity, self peer.Record, now time.Time) {
	h.Time, h.Peer, h.Count = wire.MillisOf(now), self, uint8(len(h.IDs))
	h.Signature = signer.Sign(wire.Sum(h.Preimage()))
}

// Preimage returns the bytes whose hash is signed.
func (h *BundleHeader) Preimage() []byte {
	b := slices.Concat(h.Time.Bytes(), h.Location[:], wire.Bool(h.Overflowed), wire.Bool(h.Sealed), []byte{h.Count}, wire.JoinIDs(h.IDs))
	for _, length := range h.Lengths {
		b = append(b, wire.Uint64(int(length))...)
	}
	originator := h.Peer.Hash()
	return slices.Concat(b, wire.JoinIDs(sorted(h.Healed)), originator[:])
}

// json returns what encoding/json makes of the header.
func (h *BundleHeader) json() []byte {
	appendID := func(b []byte, before string, id wire.Hash) []byte { return wire.AppendHex(b, before, id[:]) }
	b := make([]byte, 0, peer.JSONSize+400+80*len(h.IDs))
	b = wire.AppendInt(b, `{"time_millis":`, h.Time)
	b = wire.AppendHex(b, `,"location_id":`, h.Location[:])
	b = strconv.AppendBool(append(b, `,"overflowed":`...), h.Overflowed)
	b = strconv.AppendBool(append(b, `,"sealed":`...), h.Sealed)
	b = wire.AppendInt(b, `,"num_posts":`, h.Count)
	b = wire.AppendList(b, `,"encoded_post_ids":`, h.IDs, appendID)
	b = wire.AppendList(b, `,"encoded_post_lengths":`, h.Lengths, wire.AppendInt)
	b = wire.AppendList(b, `,"encoded_post_healed":`, h.Healed, appendID)
	b = peer.AppendJSON(b, `,"peer":`, h.Peer)
	return append(wire.AppendHex(b, `,"signature":`, h.Signature[:]), '}')
}

// Verify checks that the header is well formed, is for that valid location, and
// was signed by a member of the network at a plausible time.
func (h *BundleHeader) Verify(rules wire.Rules, l bucket.Location, now time.Time) error {
	switch {
	case h.Location != l.ID:
		return errors.New("bundle is for another location")
	case len(h.IDs) != int(h.Count) || len(h.Lengths) != int(h.Count):
		return fmt.Errorf("bundle counts %d posts, and lists %d ids and %d lengths", h.Count, len(h.IDs), len(h.Lengths))
	case len(slices.Compact(sorted(h.IDs))) != len(h.IDs):
		return errors.New("bundle lists a post twice")
	case slices.ContainsFunc(h.Healed, func(id wire.Hash) bool { return !slices.Contains(h.IDs, id) }):
		return errors.New("bundle marks a post as healed that it does not list")
	case h.Time < l.Start.Add(-rules.FutureLimit) || h.Time > wire.MillisOf(now).Add(rules.FutureLimit):
		return errors.New("bundle is dated before its bucket or in the future")
	case !peer.Signed(h.Peer.Key, wire.Sum(h.Preimage()), h.Signature):
		return errors.New("bundle's signature is wrong")
	}
	if err := h.Peer.Verify(rules, now); err != nil {
		return fmt.Errorf("bundle's originator: %w", err)
	}
	return nil
}

// Split cuts posts that lie back to back, by the lengths listed for those ids.
func (h *BundleHeader) Split(ids []wire.Hash, joined []byte) (posts [][]byte, err error) {
	r := wire.NewReader(joined)
	for _, id := range ids {
		i := slices.Index(h.IDs, id)
		if i < 0 || i >= len(h.Lengths) {
			return nil, fmt.Errorf("bundle lists no length for post %v", id)
		}
		posts = append(posts, r.Take(uint64(h.Lengths[i])))
	}
	if err := r.End(); err != nil {
		return nil, fmt.Errorf("bundle's posts: %w", err)
	}
	return posts, nil
}

func sorted(ids []wire.Hash) []wire.Hash {
	return slices.SortedFunc(slices.Values(ids), func(a, b wire.Hash) int { return bytes.Compare(a[:], b[:]) })
}
