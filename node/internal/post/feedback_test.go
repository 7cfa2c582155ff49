package post_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/post/posttest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var locationID, signedAt = posttest.Location.ID, posttest.Now

func TestFeedbackRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	signer, self := posttest.Server(t)
	for range 30 {
		b := &post.FeedbackBundle{FeedbackHeader: post.FeedbackHeader{Location: locationID}}
		for range random.IntN(6) {
			b.Records = append(b.Records, post.MineFeedback(post.FeedbackKey{wire.Hash(random.Bytes(32)), uint8(random.Uint32())}, 1+random.IntN(4)))
		}
		b.Sign(signer, self, signedAt)
		nodetest.RoundTrip(t, b, post.ParseFeedbackBundle)
		nodetest.Must(t, b.Verify(wire.Dev, locationID, signedAt))
	}
}

func TestFeedbackVerifyIsStrict(t *testing.T) {
	signer, self := posttest.Server(t)
	for want, alter := range map[string]func(*post.FeedbackBundle){
		"its hash":           func(b *post.FeedbackBundle) { b.Records = nil },
		"signature is wrong": func(b *post.FeedbackBundle) { b.Time++ },
		"future":             func(b *post.FeedbackBundle) { b.Sign(signer, self, signedAt.Add(2*time.Hour)) },
		"another location":   func(b *post.FeedbackBundle) { b.Location[0]++; b.Sign(signer, self, signedAt) },
		"originator":         func(b *post.FeedbackBundle) { b.Peer.ID[0]++ },
		"not done":           func(b *post.FeedbackBundle) { b.Records[0].Bits = 255; b.Sign(signer, self, signedAt) },
	} {
		b := &post.FeedbackBundle{post.FeedbackHeader{Location: locationID}, []post.Feedback{post.MineFeedback(post.FeedbackKey{}, 1)}}
		b.Sign(signer, self, signedAt)
		alter(b)
		if err := b.Verify(wire.Dev, locationID, signedAt); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMergeKeepsTheHighestRealWork(t *testing.T) {
	best, highest := post.BestFeedback{}, uint8(0)
	for range 100 {
		record := post.MineFeedback(post.FeedbackKey{}, 1)
		highest = max(highest, record.Bits)
		best.Merge(record)
	}
	if best.Merge(post.Feedback{Bits: 255}) || best[post.FeedbackKey{}].Bits != highest || len(best.Sorted()) != 1 {
		t.Errorf("got %v, want %d bits", best, highest)
	}
}

func FuzzParseFeedbackBundle(f *testing.F) {
	nodetest.Fuzz(f, post.ParseFeedbackBundle, (&post.FeedbackBundle{Records: []post.Feedback{{Bits: 1}}}).Bytes())
}

func FuzzParseRecords(f *testing.F) {
	f.Add(post.EncodeFeedback(post.Feedback{}, post.Feedback{Bits: 9}))
	f.Fuzz(func(t *testing.T, input []byte) {
		if records, err := post.ParseFeedback(input); err == nil && !bytes.Equal(post.EncodeFeedback(records...), input) {
			t.Errorf("%x became %v", input, records)
		}
	})
}
