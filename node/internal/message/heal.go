package message

import (
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/bundle"
	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/feedback"
	"github.com/hv-edge/hv-edge/node/internal/token"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// HealClaim offers the posts that another server's header lists.
type HealClaim struct {
	Location bucket.Location
	Donor    bundle.Header
}

// Bytes returns the payload.
func (m HealClaim) Bytes() []byte {
	return append(codec.Prefixed(m.Location), codec.Prefixed(m.Donor)...)
}

// ParseHealClaim decodes the payload.
func ParseHealClaim(b []byte) (m HealClaim, err error) {
	r := codec.NewReader(b)
	r.Prefixed(&m.Location)
	r.Prefixed(&m.Donor)
	return m, r.End()
}

// HealClaimAnswer has no token if the server wants none of them.
type HealClaimAnswer struct {
	Needed codec.IDs   `json:"needed_post_ids"`
	Token  *token.Heal `json:"token"`
}

// Bytes returns the payload.
func (m HealClaimAnswer) Bytes() []byte { return codec.JSON(m) }

// HealCommit delivers the needed posts. The answer is Accepted.
type HealCommit struct {
	Token token.Heal
	Donor bundle.Header
	Posts []byte // back to back in the token's order, for Donor.Split to cut
}

// Bytes returns the payload.
func (m HealCommit) Bytes() []byte {
	return slices.Concat(codec.Prefixed(m.Token), codec.Prefixed(m.Donor), m.Posts)
}

// ParseHealCommit decodes the payload.
func ParseHealCommit(b []byte) (m HealCommit, err error) {
	r := codec.NewReader(b)
	r.Prefixed(&m.Token)
	r.Prefixed(&m.Donor)
	m.Posts = r.Rest()
	return m, r.End()
}

// HealFeedback delivers records that beat the server's.
type HealFeedback struct {
	Location wire.Hash
	Records  []feedback.Record
}

// Bytes returns the payload.
func (m HealFeedback) Bytes() []byte {
	return slices.Concat(m.Location[:], feedback.Encode(m.Records...))
}

// ParseHealFeedback decodes the payload.
func ParseHealFeedback(b []byte) (m HealFeedback, err error) {
	r := codec.NewReader(b)
	r.Fill(m.Location[:])
	m.Records, err = feedback.ParseRecords(r.Rest())
	r.Fail(err)
	return m, r.End()
}

// HealFeedbackAnswer counts the records whose post the server holds.
type HealFeedbackAnswer struct {
	Accepted uint32 `json:"accepted_count"`
}

// Bytes returns the payload.
func (m HealFeedbackAnswer) Bytes() []byte { return codec.JSON(m) }
