package message

import (
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Claim asks for permission to commit a post.
type Claim struct {
	Location bucket.Location
	Parent   []byte // head of the post replied to or continued; otherwise empty
	Hashtags wire.List[string]
	Head     []byte // the post without its body
}

// Bytes returns the payload.
func (m Claim) Bytes() []byte {
	return slices.Concat(wire.Prefixed(m.Location), wire.Uint32(len(m.Parent)), m.Parent, wire.Prefixed(m.Hashtags), m.Head)
}

// ParseClaim decodes the payload.
func ParseClaim(b []byte) (m Claim, err error) {
	r := wire.NewReader(b)
	r.Prefixed(&m.Location)
	m.Parent = r.Take(r.Uint(4))
	r.Prefixed(&m.Hashtags)
	m.Head = r.Rest()
	return m, r.End()
}

// ClaimAnswer has no token if the server is not responsible, or the bucket is sealed.
type ClaimAnswer struct {
	Nearer peer.List   `json:"peers_nearer"`
	Token  *ClaimToken `json:"submit_post_claim_token"`
}

// Bytes returns the payload.
func (m ClaimAnswer) Bytes() []byte { return wire.JSON(m) }

// Commit delivers a whole post.
type Commit struct {
	Location bucket.Location
	Token    ClaimToken
	Post     []byte
}

// Bytes returns the payload.
func (m Commit) Bytes() []byte {
	return slices.Concat(wire.Prefixed(m.Location), wire.Prefixed(m.Token), m.Post)
}

// ParseCommit decodes the payload.
func ParseCommit(b []byte) (m Commit, err error) {
	r := wire.NewReader(b)
	r.Prefixed(&m.Location)
	r.Prefixed(&m.Token)
	m.Post = r.Rest()
	return m, r.End()
}

// CommitAnswer is the receipt.
type CommitAnswer struct {
	Token CommitToken `json:"submit_post_commit_token"`
}

// Bytes returns the payload.
func (m CommitAnswer) Bytes() []byte { return wire.JSON(m) }

// Feedback submits one record.
type Feedback struct {
	Location bucket.Location
	Record   post.Feedback
}

// Bytes returns the payload.
func (m Feedback) Bytes() []byte {
	return append(wire.Prefixed(m.Location), post.EncodeFeedback(m.Record)...)
}

// ParseFeedback decodes the payload.
func ParseFeedback(b []byte) (m Feedback, err error) {
	r := wire.NewReader(b)
	r.Prefixed(&m.Location)
	m.Record = post.ReadFeedback(r)
	return m, r.End()
}

// FeedbackAnswer is Accepted by a responsible server that holds the post.
type FeedbackAnswer struct {
	Nearer   peer.List `json:"peers_nearer"`
	Accepted bool      `json:"accepted"`
}

// Bytes returns the payload.
func (m FeedbackAnswer) Bytes() []byte { return wire.JSON(m) }
