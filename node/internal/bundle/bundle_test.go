package bundle_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bundle"
	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/posttest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var alice, location, now = posttest.Alice, posttest.Location, posttest.Now

func TestRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	signer, self := posttest.Server(t)
	for range 30 {
		b := posttest.Bundle(location)
		b.Overflowed, b.Sealed = random.Bool(), random.Bool()
		for range random.IntN(6) {
			b.Add(posttest.Post(t, alice, location, strings.Repeat("a", random.IntN(200))).Bytes(), random.Bool())
		}
		b.Sign(signer, self, now)
		nodetest.RoundTrip(t, b, bundle.Parse)
		nodetest.Must(t, b.Verify(network.Dev, location, now))

		b.Peer.Version, b.Peer.Address = string(random.Bytes(8)), string(random.Bytes(8))
		if want := codec.JSON(b.Header); !bytes.Contains(b.Bytes(), want) {
			t.Fatalf("got %q, want the header %s", b.Bytes(), want)
		}
	}
}

func TestVerifyIsStrict(t *testing.T) {
	signer, self := posttest.Server(t)
	first, second := posttest.Post(t, alice, location, "a"), posttest.Post(t, alice, location, "b")
	type change = func(*bundle.Bundle)
	signed := func(c change) change { return func(b *bundle.Bundle) { c(b); b.Sign(signer, b.Peer, now) } }
	for want, alter := range map[string]change{
		"signature is wrong":  func(b *bundle.Bundle) { b.Overflowed = true },
		"counts 0 posts":      func(b *bundle.Bundle) { b.Count = 0 },
		"not the one":         func(b *bundle.Bundle) { b.Posts[0] = second.Bytes() },
		"in the future":       func(b *bundle.Bundle) { b.Sign(signer, self, now.Add(2*time.Hour)) },
		"before its bucket":   func(b *bundle.Bundle) { b.Sign(signer, self, now.AddDate(0, -2, 0)) },
		"another location":    signed(func(b *bundle.Bundle) { b.Location[0]++ }),
		"twice":               signed(func(b *bundle.Bundle) { b.Add(first.Bytes(), false) }),
		"healed":              signed(func(b *bundle.Bundle) { b.Healed = []wire.Hash{second.ID} }),
		"bundle's originator": signed(func(b *bundle.Bundle) { b.Peer.ID[0]++ }),
		"another author":      signed(func(b *bundle.Bundle) { b.Add(posttest.Post(t, posttest.Bob, location, "c").Bytes(), true) }),
	} {
		b := posttest.Bundle(location, first)
		b.Sign(signer, self, now)
		alter(b)
		if err := b.Verify(network.Dev, location, now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	signer, self := posttest.Server(f)
	b := posttest.Bundle(location, posttest.Post(f, alice, location, "a"))
	b.Sign(signer, self, now)
	nodetest.Fuzz(f, func(input []byte) (*bundle.Bundle, error) {
		b, err := bundle.Parse(input)
		if err == nil {
			_ = b.Verify(network.Dev, location, now) // must not panic
		}
		return b, err
	}, b.Bytes())
}
