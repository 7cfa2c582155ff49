package simtest

import (
	"cmp"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// ErrNoToken means that a server granted no claim.
var ErrNoToken = errors.New("the claim got no token")

// Visitor makes single calls to one server, with none of a client's judgement.
type Visitor struct {
	T      testing.TB
	Caller *rpc.Caller
	To     rpc.Target
}

// Call sends a payload with at least that much work.
func (v Visitor) Call(kind rpc.Kind, bits uint8, payload []byte) ([]byte, error) {
	reply, err := v.Caller.Call(context.Background(), v.To, rpc.Request{Kind: kind, Payload: payload, Bits: bits, Limit: rpc.MaxResponse})
	return reply.Payload, err
}

// Ask makes a call that must succeed, and decodes the answer.
func Ask[Answer any](v Visitor, kind rpc.Kind, bits uint8, payload []byte, parse func([]byte) (Answer, error)) Answer {
	v.T.Helper()
	reply, err := v.Call(kind, bits, payload)
	nodetest.Must(v.T, err)
	answer, err := parse(reply)
	nodetest.Must(v.T, err)
	return answer
}

// Claim pays for a claim, and returns its token.
func (v Visitor) Claim(p *post.Post, claim message.Claim) (message.ClaimToken, error) {
	claim.Head = p.Head()
	reply, err := v.Call(rpc.SubmitPostClaim, p.ClaimBits(v.Caller.Rules, max(claim.Location.Span, bucket.Minute)), claim.Bytes())
	if err != nil {
		return message.ClaimToken{}, err
	}
	answer, err := wire.ParseJSON[message.ClaimAnswer](reply)
	if err != nil || answer.Token == nil {
		return message.ClaimToken{}, cmp.Or(err, ErrNoToken)
	}
	return *answer.Token, nil
}

// Commit delivers a post, and checks the receipt.
func (v Visitor) Commit(p *post.Post, leave message.ClaimToken) error {
	reply, err := v.Call(rpc.SubmitPostCommit, 0, message.Commit{Location: leave.Location, Token: leave, Post: p.Bytes()}.Bytes())
	if err != nil {
		return err
	}
	answer, err := wire.ParseJSON[message.CommitAnswer](reply)
	return cmp.Or(err, message.VerifyToken(&answer.Token, v.To.ID, v.Caller.Rules, time.Now()))
}

// Submit claims and commits.
func (v Visitor) Submit(p *post.Post, location bucket.Location) error {
	leave, err := v.Claim(p, message.Claim{Location: location})
	if err != nil {
		return err
	}
	return v.Commit(p, leave)
}

// Get asks for a location's posts or feedback.
func (v Visitor) Get(kind rpc.Kind, location bucket.Location) message.GetAnswer {
	v.T.Helper()
	return Ask(v, kind, 0, message.Get{Location: location}.Bytes(), message.ParseGetAnswer)
}

// Own returns the server's own bundle, verified.
func (v Visitor) Own(location bucket.Location) *post.Bundle {
	v.T.Helper()
	own, err := post.ParseBundle(v.Get(rpc.GetPostBundle, location).Own)
	nodetest.Must(v.T, err)
	nodetest.Must(v.T, own.Verify(v.Caller.Rules, location, time.Now()))
	return own
}

// Write makes a post, dated now, that links its author and then links.
func Write(t testing.TB, author *post.Author, html string, links ...wire.Hash) *post.Post {
	p, err := author.Write(html, append([]wire.Hash{author.ID}, links...), wire.MillisOf(time.Now()))
	nodetest.Must(t, err)
	return p
}

// ThisMonth returns a timeline's widest usual bucket.
func ThisMonth(t bucket.Type, base wire.Hash) bucket.Location {
	return bucket.At(t, base, bucket.Month, wire.MillisOf(time.Now()))
}
