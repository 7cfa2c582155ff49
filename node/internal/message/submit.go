package message

import (
	"fmt"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/feedback"
	"github.com/hv-edge/hv-edge/node/internal/token"
)

// Claim asks for leave to commit a post.
type Claim struct {
	Location bucket.Location
	Parent   []byte // head of the post replied to or continued; otherwise empty
	Hashtags codec.List[string]
	Head     []byte // the post without its body
}

// Bytes returns the payload.
func (m Claim) Bytes() []byte {
	return slices.Concat(codec.Prefixed(m.Location), codec.Uint32(len(m.Parent)), m.Parent, codec.Prefixed(m.Hashtags), m.Head)
}

// ParseClaim decodes the payload.
func ParseClaim(b []byte) (m Claim, err error) {
	r := codec.NewReader(b)
	r.Prefixed(&m.Location)
	m.Parent = r.Take(r.Uint(4))
	r.Prefixed(&m.Hashtags)
	m.Head = r.Rest()
	return m, r.End()
}

// ClaimAnswer has no token if the server is not responsible, or the bucket is sealed.
type ClaimAnswer struct {
	Nearer codec.Peers  `json:"peers_nearer"`
	Token  *token.Claim `json:"submit_post_claim_token"`
}

// Bytes returns the payload.
func (m ClaimAnswer) Bytes() []byte { return codec.JSON(m) }

// Commit delivers a whole post.
type Commit struct {
	Location bucket.Location
	Token    token.Claim
	Post     []byte
}

// Bytes returns the payload.
func (m Commit) Bytes() []byte {
	return slices.Concat(codec.Prefixed(m.Location), codec.Prefixed(m.Token), m.Post)
}

// ParseCommit decodes the payload.
func ParseCommit(b []byte) (m Commit, err error) {
	r := codec.NewReader(b)
	r.Prefixed(&m.Location)
	r.Prefixed(&m.Token)
	m.Post = r.Rest()
	return m, r.End()
}

// CommitAnswer is the receipt.
type CommitAnswer struct {
	Token token.Commit `json:"submit_post_commit_token"`
}

// Bytes returns the payload.
func (m CommitAnswer) Bytes() []byte { return codec.JSON(m) }

// Feedback submits one record.
type Feedback struct {
	Location bucket.Location
	Record   feedback.Record
}

// Bytes returns the payload.
func (m Feedback) Bytes() []byte {
	return append(codec.Prefixed(m.Location), feedback.Encode(m.Record)...)
}

// ParseFeedback decodes the payload.
func ParseFeedback(b []byte) (m Feedback, err error) {
	r := codec.NewReader(b)
	r.Prefixed(&m.Location)
	encoded := r.Take(feedback.RecordSize)
	if err := r.End(); err != nil {
		return m, fmt.Errorf("feedback: %w", err)
	}
	records, err := feedback.ParseRecords(encoded)
	if err != nil {
		return m, err
	}
	m.Record = records[0]
	return m, nil
}

// FeedbackAnswer is Accepted by a responsible server that holds the post.
type FeedbackAnswer struct {
	Nearer   codec.Peers `json:"peers_nearer"`
	Accepted bool        `json:"accepted"`
}

// Bytes returns the payload.
func (m FeedbackAnswer) Bytes() []byte { return codec.JSON(m) }
