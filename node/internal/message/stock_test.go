package message

import (
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// exchange is one recorded call that succeeded, with its payloads expanded.
type exchange struct {
	kind            rpc.Kind
	request, answer []byte
	server          wire.Hash
	now             time.Time
	work            wire.Hash
}

func recorded(t testing.TB, name string) (all []exchange) {
	expand := func(payload []byte, compressed bool) []byte {
		if !compressed {
			return payload
		}
		return must(wire.Expand(payload, rpc.MaxResponse))
	}
	for _, step := range nodetest.Recording(t, name) {
		for _, e := range step.Exchanges {
			header, response := must(rpc.ParseHeader([rpc.HeaderSize]byte(e.Request))), must(rpc.ParseResponse(e.Response))
			if response.Kind != rpc.Error {
				all = append(all, exchange{
					header.Kind, expand(e.Request[rpc.HeaderSize:], header.Compressed), expand(response.Payload, response.Compressed),
					must(response.From.Prove(0)), time.UnixMilli(e.Millis), header.Stamp.Work(response.From.Server),
				})
			}
		}
	}
	return all
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestStockTrafficPassesEveryCheck(t *testing.T) {
	seen := map[rpc.Kind]bool{}
	for name, rules := range map[string]wire.Rules{"dev": wire.Dev, "overflow": wire.Dev, "main": wire.Main} {
		for _, e := range recorded(t, name) {
			seen[e.kind] = true
			s := stock{t, e, rules}
			s.checkReads()
			s.checkWrites()
		}
	}
	for kind := rpc.GetPostBundle; kind <= rpc.CacheFeedback; kind++ {
		if !seen[kind] {
			t.Errorf("no %v was recorded", kind)
		}
	}
}

type stock struct {
	*testing.T
	exchange
	rules wire.Rules
}

// same decodes a payload, which must encode to the very bytes that stock sent,
// but for the order of JSON keys.
func same[T nodetest.Encoded](s stock, parse func([]byte) (T, error), payload []byte) T {
	v := must(parse(payload))
	if string(slices.Sorted(slices.Values(v.Bytes()))) != string(slices.Sorted(slices.Values(payload))) {
		s.Errorf("%v: got %q, want %q", s.kind, v.Bytes(), payload)
	}
	return v
}

func (s stock) token(t Token) { nodetest.Must(s, VerifyToken(t, s.server, s.rules, s.now)) }

func (s stock) bundles(l bucket.Location, encoded ...[]byte) {
	for _, b := range encoded {
		switch {
		case b == nil:
		case s.kind == rpc.GetPostBundle || s.kind == rpc.CachePostBundle:
			nodetest.Must(s, same(s, post.ParseBundle, b).Verify(s.rules, l, s.now))
		default:
			nodetest.Must(s, same(s, post.ParseFeedbackBundle, b).Verify(s.rules, l.ID, s.now))
		}
	}
}

func (s stock) checkReads() {
	switch s.kind {
	case rpc.GetPostBundle, rpc.GetFeedback:
		get, answer := same(s, ParseGet, s.request), same(s, ParseGetAnswer, s.answer)
		nodetest.Must(s, get.Location.Validate())
		if s.bundles(get.Location, append(answer.Cached, answer.Own)...); answer.Token != nil {
			s.token(answer.Token)
		}
	case rpc.CachePostBundle:
		upload := same(s, ParseCachePosts, s.request)
		s.bundles(upload.Token.Location, upload.Bundles...)
		same(s, wire.ParseJSON[Accepted], s.answer)
	case rpc.CacheFeedback:
		upload := same(s, ParseCacheFeedback, s.request)
		s.bundles(upload.Token.Location, upload.Bundle)
	}
}

func (s stock) checkWrites() {
	switch s.kind {
	case rpc.SubmitPostClaim:
		claim, answer := same(s, ParseClaim, s.request), same(s, wire.ParseJSON[ClaimAnswer], s.answer)
		p := must(must(post.ParseHead(claim.Head)).OpenIn(claim.Location, wire.MillisOf(s.now)))
		if want := p.LeastClaimBits(s.rules, claim.Location.Span); pow.Bits(s.work) < want {
			s.Errorf("stock paid less than %d bits", want)
		}
		if answer.Token != nil {
			s.token(answer.Token)
		}
	case rpc.SubmitPostCommit:
		commit, answer := same(s, ParseCommit, s.request), same(s, wire.ParseJSON[CommitAnswer], s.answer)
		must(must(must(post.Parse(commit.Post)).Open(commit.Location.Base)).HTML())
		s.token(&commit.Token)
		s.token(&answer.Token)
	case rpc.SubmitFeedback:
		if !same(s, ParseFeedback, s.request).Record.Valid() || !same(s, wire.ParseJSON[FeedbackAnswer], s.answer).Accepted {
			s.Error("a stock vote is not valid")
		}
	case rpc.HealPostClaim:
		claim := same(s, ParseHealClaim, s.request)
		nodetest.Must(s, claim.Donor.Verify(s.rules, claim.Location, s.now))
		same(s, wire.ParseJSON[HealClaimAnswer], s.answer)
	case rpc.HealPostCommit:
		commit := same(s, ParseHealCommit, s.request)
		s.token(&commit.Token)
		must(commit.Donor.Split(commit.Token.Needed, commit.Posts))
	case rpc.HealFeedback:
		same(s, ParseHealFeedback, s.request)
		same(s, wire.ParseJSON[HealFeedbackAnswer], s.answer)
	}
}
