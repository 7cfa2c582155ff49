package feedback

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/identity"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// MaxRecords is as many as a bucket can have: every type on each of 255 posts.
const MaxRecords = 255 * 256

// Header is a server's signature on a bucket's feedback.
type Header struct {
	Time      wire.Millis    `json:"time_millis"` // of signing
	Location  wire.Hash      `json:"location_id"`
	Body      wire.Hash      `json:"feedbacks_bytes_hash"`
	Peer      peer.Record    `json:"peer"` // the originator
	Signature wire.Signature `json:"signature"`
}

// Preimage returns the bytes whose hash is signed.
func (h *Header) Preimage() []byte {
	return slices.Concat(h.Time.Bytes(), h.Location[:], h.Body[:], h.Peer.Signature[:])
}

// Bundle is one server's copy of one bucket's feedback.
type Bundle struct {
	Header
	Records []Record
}

// ParseBundle decodes a bundle. It verifies nothing.
func ParseBundle(encoded []byte) (*Bundle, error) {
	b := new(Bundle)
	body, err := codec.ParseFrame(encoded, &b.Header)
	if len(body) > MaxRecords*RecordSize {
		err = fmt.Errorf("over %d records", MaxRecords)
	}
	if err != nil {
		return nil, fmt.Errorf("feedback bundle: %w", err)
	}
	if b.Records, err = ParseRecords(body); err != nil {
		return nil, err
	}
	return b, nil
}

// Bytes returns the encoded bundle.
func (b *Bundle) Bytes() []byte { return codec.Frame(codec.JSON(b.Header), Encode(b.Records...)) }

// Sign dates the bundle and makes it the signer's, whose record is self.
func (b *Bundle) Sign(signer *identity.Identity, self peer.Record, now time.Time) {
	b.Time, b.Peer, b.Body = wire.MillisOf(now), self, wire.Sum(Encode(b.Records...))
	b.Signature = signer.Sign(wire.Sum(b.Preimage()))
}

// VerifyOrigin checks that a member of the network signed these records for
// that location. It does not check their work.
func (b *Bundle) VerifyOrigin(rules network.Rules, location wire.Hash, now time.Time) error {
	switch {
	case b.Location != location:
		return errors.New("feedback is for another location")
	case b.Time < 0 || b.Time > wire.MillisOf(now).Add(rules.FutureLimit):
		return errors.New("feedback is dated before 1970 or in the future")
	case b.Body != wire.Sum(Encode(b.Records...)):
		return errors.New("feedback does not match its hash")
	case !identity.Signed(b.Peer.Key, wire.Sum(b.Preimage()), b.Signature):
		return errors.New("feedback's signature is wrong")
	}
	if err := b.Peer.Verify(rules, now); err != nil {
		return fmt.Errorf("feedback's originator: %w", err)
	}
	return nil
}

// Verify is VerifyOrigin, and checks the work of every record.
func (b *Bundle) Verify(rules network.Rules, location wire.Hash, now time.Time) error {
	if err := b.VerifyOrigin(rules, location, now); err != nil {
		return err
	}
	if slices.ContainsFunc(b.Records, func(r Record) bool { return !r.Valid() }) {
		return errors.New("feedback claims work that was not done")
	}
	return nil
}
