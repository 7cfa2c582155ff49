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

var bundleAuthor, aliceBucket, now = posttest.Alice, posttest.Location, posttest.Now

func TestBundleRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	signer, self := posttest.Server(t)
	for range 30 {
		b := posttest.Bundle(aliceBucket)
		b.Overflowed, b.Sealed = random.Bool(), random.Bool()
		for range random.IntN(6) {
			b.Add(posttest.Post(t, bundleAuthor, aliceBucket, strings.Repeat("a", random.IntN(200))).Bytes(), random.Bool())
		}
		b.Sign(signer, self, now)
		nodetest.RoundTrip(t, b, post.ParseBundle)
		nodetest.Must(t, b.Verify(wire.Dev, aliceBucket, now))

		b.Peer.Version, b.Peer.Address = string(random.Bytes(8)), string(random.Bytes(8))
		if want := wire.JSON(b.BundleHeader); !bytes.Contains(b.Bytes(), want) {
			t.Fatalf("got %q, want the header %s", b.Bytes(), want)
		}
	}
}

func TestVerifyIsStrict(t *testing.T) {
	signer, self := posttest.Server(t)
	first, second := posttest.Post(t, bundleAuthor, aliceBucket, "a"), posttest.Post(t, bundleAuthor, aliceBucket, "b")
	type change = func(*post.Bundle)
	signed := func(c change) change { return func(b *post.Bundle) { c(b); b.Sign(signer, b.Peer, now) } }
	for want, alter := range map[string]change{
		"signature is wrong":  func(b *post.Bundle) { b.Overflowed = true },
		"counts 0 posts":      func(b *post.Bundle) { b.Count = 0 },
		"not the one":         func(b *post.Bundle) { b.Posts[0] = second.Bytes() },
		"in the future":       func(b *post.Bundle) { b.Sign(signer, self, now.Add(2*time.Hour)) },
		"before its bucket":   func(b *post.Bundle) { b.Sign(signer, self, now.AddDate(0, -2, 0)) },
		"another location":    signed(func(b *post.Bundle) { b.Location[0]++ }),
		"twice":               signed(func(b *post.Bundle) { b.Add(first.Bytes(), false) }),
		"healed":              signed(func(b *post.Bundle) { b.Healed = []wire.Hash{second.ID} }),
		"bundle's originator": signed(func(b *post.Bundle) { b.Peer.ID[0]++ }),
		"another author":      signed(func(b *post.Bundle) { b.Add(posttest.Post(t, posttest.Bob, aliceBucket, "c").Bytes(), true) }),
	} {
		b := posttest.Bundle(aliceBucket, first)
		b.Sign(signer, self, now)
		alter(b)
		if err := b.Verify(wire.Dev, aliceBucket, now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzParseBundle(f *testing.F) {
	signer, self := posttest.Server(f)
	b := posttest.Bundle(aliceBucket, posttest.Post(f, bundleAuthor, aliceBucket, "a"))
	b.Sign(signer, self, now)
	nodetest.Fuzz(f, func(input []byte) (*post.Bundle, error) {
		b, err := post.ParseBundle(input)
		if err == nil {
			_ = b.Verify(wire.Dev, aliceBucket, now) // must not panic
		}
		return b, err
	}, b.Bytes())
}
