package message

import (
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/bundle"
	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/feedback"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/posttest"
	"github.com/hv-edge/hv-edge/node/internal/token"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestRoundTrip(t *testing.T) {
	r := nodetest.NewRandom()
	_, self := posttest.Server(t)
	hash := func() wire.Hash { return wire.Hash(r.Bytes(32)) }
	blob := func() []byte { return r.Bytes(r.IntN(50)) }
	for range 30 {
		l := bucket.At(bucket.Type(r.IntN(5)), hash(), bucket.Day, wire.Millis(r.Int64N(1<<42)))
		ids, peers := some(r, hash), some(r, func() peer.Record { return self })
		grant := token.Grant{Peer: self, Location: l, Signature: wire.Signature(r.Bytes(64))}
		claim, cache := token.Claim{Grant: grant, Post: hash()}, token.Cache{Grant: grant, Expires: l.Start, Held: ids}
		heal, donor := token.Heal{Grant: grant, Donor: grant.Signature, Needed: ids}, bundle.Header{Location: l.ID, IDs: ids, Sealed: r.Bool(), Peer: self}
		record := feedback.Record{Key: feedback.Key{Post: hash(), Type: uint8(r.Uint32())}, Salt: wire.Salt(r.Bytes(8)), Bits: uint8(r.Uint32())}

		nodetest.RoundTrip(t, Get{l, peers, ids}, ParseGet)
		nodetest.RoundTrip(t, GetAnswer{peers, &cache, some(r, blob), blob()}, ParseGetAnswer)
		nodetest.RoundTrip(t, GetAnswer{Nearer: peers}, ParseGetAnswer)
		nodetest.RoundTrip(t, CachePosts{cache, some(r, blob)}, ParseCachePosts)
		nodetest.RoundTrip(t, CacheFeedback{cache, blob()}, ParseCacheFeedback)
		nodetest.RoundTrip(t, Accepted{r.Bool()}, codec.ParseJSON[Accepted])
		nodetest.RoundTrip(t, Claim{l, blob(), some(r, l.ID.String), blob()}, ParseClaim)
		nodetest.RoundTrip(t, ClaimAnswer{peers, &claim}, codec.ParseJSON[ClaimAnswer])
		nodetest.RoundTrip(t, Commit{l, claim, blob()}, ParseCommit)
		nodetest.RoundTrip(t, CommitAnswer{token.Commit(claim)}, codec.ParseJSON[CommitAnswer])
		nodetest.RoundTrip(t, Feedback{l, record}, ParseFeedback)
		nodetest.RoundTrip(t, FeedbackAnswer{peers, r.Bool()}, codec.ParseJSON[FeedbackAnswer])
		nodetest.RoundTrip(t, HealClaim{l, donor}, ParseHealClaim)
		nodetest.RoundTrip(t, HealClaimAnswer{ids, &heal}, codec.ParseJSON[HealClaimAnswer])
		nodetest.RoundTrip(t, HealCommit{heal, donor, blob()}, ParseHealCommit)
		nodetest.RoundTrip(t, HealFeedback{l.ID, some(r, func() feedback.Record { return record })}, ParseHealFeedback)
		nodetest.RoundTrip(t, HealFeedbackAnswer{r.Uint32()}, codec.ParseJSON[HealFeedbackAnswer])
	}
}

func some[T any](r nodetest.Random, next func() T) (items []T) {
	for range r.IntN(4) {
		items = append(items, next())
	}
	return items
}

// fuzz starts from the first stock request and answer of that kind.
func fuzz[T nodetest.Encoded](f *testing.F, kind envelope.Kind, parse func([]byte) (T, error)) {
	for _, e := range recorded(f, "dev") {
		if e.kind == kind {
			nodetest.Fuzz(f, parse, e.request, e.answer)
			return
		}
	}
	f.Fatalf("no %v was recorded", kind)
}

func FuzzGet(f *testing.F)           { fuzz(f, envelope.GetPostBundle, ParseGet) }
func FuzzGetAnswer(f *testing.F)     { fuzz(f, envelope.GetPostBundle, ParseGetAnswer) }
func FuzzCachePosts(f *testing.F)    { fuzz(f, envelope.CachePostBundle, ParseCachePosts) }
func FuzzCacheFeedback(f *testing.F) { fuzz(f, envelope.CacheFeedback, ParseCacheFeedback) }
func FuzzAccepted(f *testing.F)      { fuzz(f, envelope.CacheFeedback, codec.ParseJSON[Accepted]) }
func FuzzClaim(f *testing.F)         { fuzz(f, envelope.SubmitPostClaim, ParseClaim) }
func FuzzClaimAnswer(f *testing.F)   { fuzz(f, envelope.SubmitPostClaim, codec.ParseJSON[ClaimAnswer]) }
func FuzzCommit(f *testing.F)        { fuzz(f, envelope.SubmitPostCommit, ParseCommit) }
func FuzzCommitAnswer(f *testing.F) {
	fuzz(f, envelope.SubmitPostCommit, codec.ParseJSON[CommitAnswer])
}
func FuzzFeedback(f *testing.F) { fuzz(f, envelope.SubmitFeedback, ParseFeedback) }
func FuzzFeedbackAnswer(f *testing.F) {
	fuzz(f, envelope.SubmitFeedback, codec.ParseJSON[FeedbackAnswer])
}
func FuzzHealClaim(f *testing.F) { fuzz(f, envelope.HealPostClaim, ParseHealClaim) }
func FuzzHealClaimAnswer(f *testing.F) {
	fuzz(f, envelope.HealPostClaim, codec.ParseJSON[HealClaimAnswer])
}
func FuzzHealCommit(f *testing.F)   { fuzz(f, envelope.HealPostCommit, ParseHealCommit) }
func FuzzHealFeedback(f *testing.F) { fuzz(f, envelope.HealFeedback, ParseHealFeedback) }
func FuzzHealFeedbackAnswer(f *testing.F) {
	fuzz(f, envelope.HealFeedback, codec.ParseJSON[HealFeedbackAnswer])
}
