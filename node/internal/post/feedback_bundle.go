package post

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// MaxFeedback is as many as a bucket can have: every type on each of 255 posts.
const MaxFeedback = 255 * 256

// FeedbackHeader is a server's signature on a bucket's feedback.
type FeedbackHeader struct {
	Time      wire.Millis    `json:"time_millis"` // of signing
	Location  wire.Hash      `json:"location_id"`
	Body      wire.Hash      `json:"feedbacks_bytes_hash"`
	Peer      peer.Record    `json:"peer"` // the originator
	Signature wire.Signature `json:"signature"`
}

// Preimage returns the bytes whose hash is signed.
func (h *FeedbackHeader) Preimage() []byte {
	return slices.Concat(h.Time.Bytes(), h.Location[:], h.Body[:], h.Peer.Signature[:])
}

// FeedbackBundle is one server's copy of one bucket's feedback.
type FeedbackBundle struct {
	FeedbackHeader
	Records []Feedback
}

// ParseFeedbackBundle decodes a bundle. It verifies nothing.
func ParseFeedbackBundle(encoded []byte) (*FeedbackBundle, error) {
	b := new(FeedbackBundle)
	body, err := wire.ParseFrame(encoded, &b.FeedbackHeader)
	if len(body) > MaxFeedback*FeedbackSize {
		err = fmt.Errorf("over %d records", MaxFeedback)
	}
	if err != nil {
		return nil, fmt.Errorf("feedback bundle: %w", err)
	}
	if b.Records, err = ParseFeedback(body); err != nil {
		return nil, err
	}
	return b, nil
}

// Bytes returns the encoded bundle.
func (b *FeedbackBundle) Bytes() []byte {
	return wire.Frame(wire.JSON(b.FeedbackHeader), EncodeFeedback(b.Records...))
}

// Sign dates the bundle and makes it the signer's, whose record is self.
func (b *FeedbackBundle) Sign(signer *peer.Identity, self peer.Record, now time.Time) {
	b.Time, b.Peer, b.Body = wire.MillisOf(now), self, wire.Sum(EncodeFeedback(b.Records...))
	b.Signature = signer.Sign(wire.Sum(b.Preimage()))
}

// VerifyOrigin checks that a member of the network signed these records for
// that location. It does not check their work.
func (b *FeedbackBundle) VerifyOrigin(rules wire.Rules, location wire.Hash, now time.Time) error {
	switch {
	case b.Location != location:
		return errors.New("feedback is for another location")
	case b.Time < 0 || b.Time > wire.MillisOf(now).Add(rules.FutureLimit):
		return errors.New("feedback is dated before 1970 or in the future")
	case b.Body != wire.Sum(EncodeFeedback(b.Records...)):
		return errors.New("feedback does not match its hash")
	case !peer.Signed(b.Peer.Key, wire.Sum(b.Preimage()), b.Signature):
		return errors.New("feedback's signature is wrong")
	}
	if err := b.Peer.Verify(rules, now); err != nil {
		return fmt.Errorf("feedback's originator: %w", err)
	}
	return nil
}

// Verify is VerifyOrigin, and checks the work of every record.
func (b *FeedbackBundle) Verify(rules wire.Rules, location wire.Hash, now time.Time) error {
	if err := b.VerifyOrigin(rules, location, now); err != nil {
		return err
	}
	if slices.ContainsFunc(b.Records, func(r Feedback) bool { return !r.Valid() }) {
		return errors.New("feedback claims work that was not done")
	}
	return nil
}
