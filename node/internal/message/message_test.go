package message

import (
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/post/posttest"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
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
		grant := Grant{Peer: self, Location: l, Signature: wire.Signature(r.Bytes(64))}
		claim, cache := ClaimToken{Grant: grant, Post: hash()}, CacheToken{Grant: grant, Expires: l.Start, Held: ids}
		heal, donor := HealToken{Grant: grant, Donor: grant.Signature, Needed: ids}, post.BundleHeader{Location: l.ID, IDs: ids, Sealed: r.Bool(), Peer: self}
		record := post.Feedback{FeedbackKey: post.FeedbackKey{Post: hash(), Type: uint8(r.Uint32())}, Salt: wire.Salt(r.Bytes(8)), Bits: uint8(r.Uint32())}

		nodetest.RoundTrip(t, Get{l, peers, ids}, ParseGet)
		nodetest.RoundTrip(t, GetAnswer{peers, &cache, some(r, blob), blob()}, ParseGetAnswer)
		nodetest.RoundTrip(t, GetAnswer{Nearer: peers}, ParseGetAnswer)
		nodetest.RoundTrip(t, CachePosts{cache, some(r, blob)}, ParseCachePosts)
		nodetest.RoundTrip(t, CacheFeedback{cache, blob()}, ParseCacheFeedback)
		nodetest.RoundTrip(t, Accepted{r.Bool()}, wire.ParseJSON[Accepted])
		nodetest.RoundTrip(t, Claim{l, blob(), some(r, l.ID.String), blob()}, ParseClaim)
		nodetest.RoundTrip(t, ClaimAnswer{peers, &claim}, wire.ParseJSON[ClaimAnswer])
		nodetest.RoundTrip(t, Commit{l, claim, blob()}, ParseCommit)
		nodetest.RoundTrip(t, CommitAnswer{CommitToken(claim)}, wire.ParseJSON[CommitAnswer])
		nodetest.RoundTrip(t, Feedback{l, record}, ParseFeedback)
		nodetest.RoundTrip(t, FeedbackAnswer{peers, r.Bool()}, wire.ParseJSON[FeedbackAnswer])
		nodetest.RoundTrip(t, HealClaim{l, donor}, ParseHealClaim)
		nodetest.RoundTrip(t, HealClaimAnswer{ids, &heal}, wire.ParseJSON[HealClaimAnswer])
		nodetest.RoundTrip(t, HealCommit{heal, donor, blob()}, ParseHealCommit)
		nodetest.RoundTrip(t, HealFeedback{l.ID, some(r, func() post.Feedback { return record })}, ParseHealFeedback)
		nodetest.RoundTrip(t, HealFeedbackAnswer{r.Uint32()}, wire.ParseJSON[HealFeedbackAnswer])
	}
}

func some[T any](r nodetest.Random, next func() T) (items []T) {
	for range r.IntN(4) {
		items = append(items, next())
	}
	return items
}

// fuzz starts from the first stock request and answer of that kind.
func fuzz[T nodetest.Encoded](f *testing.F, kind rpc.Kind, parse func([]byte) (T, error)) {
	for _, e := range recorded(f, "dev") {
		if e.kind == kind {
			nodetest.Fuzz(f, parse, e.request, e.answer)
			return
		}
	}
	f.Fatalf("no %v was recorded", kind)
}

func FuzzGet(f *testing.F)           { fuzz(f, rpc.GetPostBundle, ParseGet) }
func FuzzGetAnswer(f *testing.F)     { fuzz(f, rpc.GetPostBundle, ParseGetAnswer) }
func FuzzCachePosts(f *testing.F)    { fuzz(f, rpc.CachePostBundle, ParseCachePosts) }
func FuzzCacheFeedback(f *testing.F) { fuzz(f, rpc.CacheFeedback, ParseCacheFeedback) }
func FuzzAccepted(f *testing.F)      { fuzz(f, rpc.CacheFeedback, wire.ParseJSON[Accepted]) }
func FuzzClaim(f *testing.F)         { fuzz(f, rpc.SubmitPostClaim, ParseClaim) }
func FuzzClaimAnswer(f *testing.F)   { fuzz(f, rpc.SubmitPostClaim, wire.ParseJSON[ClaimAnswer]) }
func FuzzCommit(f *testing.F)        { fuzz(f, rpc.SubmitPostCommit, ParseCommit) }
func FuzzCommitAnswer(f *testing.F) {
	fuzz(f, rpc.SubmitPostCommit, wire.ParseJSON[CommitAnswer])
}
func FuzzFeedback(f *testing.F) { fuzz(f, rpc.SubmitFeedback, ParseFeedback) }
func FuzzFeedbackAnswer(f *testing.F) {
	fuzz(f, rpc.SubmitFeedback, wire.ParseJSON[FeedbackAnswer])
}
func FuzzHealClaim(f *testing.F) { fuzz(f, rpc.HealPostClaim, ParseHealClaim) }
func FuzzHealClaimAnswer(f *testing.F) {
	fuzz(f, rpc.HealPostClaim, wire.ParseJSON[HealClaimAnswer])
}
func FuzzHealCommit(f *testing.F)   { fuzz(f, rpc.HealPostCommit, ParseHealCommit) }
func FuzzHealFeedback(f *testing.F) { fuzz(f, rpc.HealFeedback, ParseHealFeedback) }
func FuzzHealFeedbackAnswer(f *testing.F) {
	fuzz(f, rpc.HealFeedback, wire.ParseJSON[HealFeedbackAnswer])
}
