package message

import (
	"errors"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// HealClaim offers the posts that another server's header lists.
type HealClaim struct {
	Location bucket.Location
	Donor    post.BundleHeader
}

// Bytes returns the payload.
func (m HealClaim) Bytes() []byte {
	return append(wire.Prefixed(m.Location), wire.Prefixed(m.Donor)...)
}

// ParseHealClaim decodes the payload.
func ParseHealClaim(b []byte) (m HealClaim, err error) {
	r := wire.NewReader(b)
	r.Prefixed(&m.Location)
	r.Prefixed(&m.Donor)
	return m, r.End()
}

// HealClaimAnswer has no token if the server wants none of them.
type HealClaimAnswer struct {
	Needed wire.IDs   `json:"needed_post_ids"`
	Token  *HealToken `json:"token"`
}

// Bytes returns the payload.
func (m HealClaimAnswer) Bytes() []byte { return wire.JSON(m) }

// HealCommit delivers the needed posts. The answer is Accepted.
type HealCommit struct {
	Token HealToken
	Donor post.BundleHeader
	Posts []byte // back to back in the token's order, for Donor.Split to cut
}

// Bytes returns the payload.
func (m HealCommit) Bytes() []byte {
	return slices.Concat(wire.Prefixed(m.Token), wire.Prefixed(m.Donor), m.Posts)
}

// Commit answers a token with the posts that it asks for, if it is that server's for this very claim.
func (t *HealToken) Commit(l bucket.Location, donor *post.Bundle, issuer wire.Hash, rules wire.Rules, now time.Time) (HealCommit, error) {
	commit := HealCommit{Token: *t, Donor: donor.BundleHeader}
	if t.Location != l || t.Donor != donor.Signature {
		return commit, errors.New("token is for another heal")
	}
	for n, id := range t.Needed {
		i := slices.Index(donor.IDs, id)
		if i < 0 || slices.Contains(t.Needed[:n], id) {
			return commit, errors.New("server asked for a post twice, or for one that was not offered")
		}
		commit.Posts = append(commit.Posts, donor.Posts[i]...)
	}
	return commit, VerifyToken(t, issuer, rules, now)
}

// ParseHealCommit decodes the payload.
func ParseHealCommit(b []byte) (m HealCommit, err error) {
	r := wire.NewReader(b)
	r.Prefixed(&m.Token)
	r.Prefixed(&m.Donor)
	m.Posts = r.Rest()
	return m, r.End()
}

// HealFeedback delivers records that beat the server's.
type HealFeedback struct {
	Location wire.Hash
	Records  []post.Feedback
}

// Bytes returns the payload.
func (m HealFeedback) Bytes() []byte {
	return slices.Concat(m.Location[:], post.EncodeFeedback(m.Records...))
}

// ParseHealFeedback decodes the payload.
func ParseHealFeedback(b []byte) (m HealFeedback, err error) {
	r := wire.NewReader(b)
	r.Fill(m.Location[:])
	m.Records, err = post.ParseFeedback(r.Rest())
	r.Fail(err)
	return m, r.End()
}

// HealFeedbackAnswer counts the records whose post the server holds.
type HealFeedbackAnswer struct {
	Accepted uint32 `json:"accepted_count"`
}

// Bytes returns the payload.
func (m HealFeedbackAnswer) Bytes() []byte { return wire.JSON(m) }
