package post_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/post/posttest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var alice, location = posttest.Alice, posttest.Location

func read(encoded []byte, l bucket.Location) (string, error) {
	sealed, err := post.Parse(encoded)
	if err != nil {
		return "", err
	}
	p, err := sealed.OpenIn(l, l.Start+1000)
	if err != nil {
		return "", err
	}
	return p.HTML()
}

func TestRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	for range 50 {
		want := strings.Repeat(strings.ToValidUTF8(string(random.Bytes(random.IntN(100))), "é"), random.IntN(9))
		p := posttest.Post(t, alice, location, want)
		if got, err := read(p.Bytes(), location); err != nil || got != want {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
		if head, err := post.ParseHead(p.Head()); err != nil || head.ID != p.ID {
			t.Fatalf("head: %v", err)
		}
	}
}

func TestEveryByteIsCovered(t *testing.T) {
	encoded := posttest.Post(t, alice, location, "hello").Bytes()
	for i := range encoded {
		altered := slices.Clone(encoded)
		altered[i] ^= 1
		if _, err := read(altered, location); err == nil {
			t.Errorf("byte %d may change", i)
		}
	}
	// With its id made to fit, only the signature gives this one away.
	encoded[40] ^= 1
	id := wire.Sum(encoded[32:96])
	if _, err := read(append(id[:], encoded[32:]...), location); err == nil || !strings.Contains(err.Error(), "signature is wrong") {
		t.Errorf("with a wrong signature: %v", err)
	}
}

func TestLiesAreRefused(t *testing.T) {
	own := []wire.Hash{alice.ID}
	for want, c := range map[string]struct {
		author *post.Author
		header post.Header
		body   string
	}{
		"past the limit":     {alice, post.Header{Time: location.Start, Length: 1, Links: own}, strings.Repeat("a", 1<<20)},
		"and has":            {alice, post.Header{Time: location.Start, Length: 2, Links: own}, "a"},
		"the limit is":       {alice, post.Header{Time: location.Start, Length: post.MaxLength + 1, Links: own}, ""},
		"not UTF-8":          {alice, post.Header{Time: location.Start, Length: 1, Links: own}, "\xff"},
		"outside the bucket": {alice, post.Header{Time: location.Start - 1, Links: own}, ""},
		"in the future":      {alice, post.Header{Time: location.Start + 1001, Links: own}, ""},
		"does not link":      {alice, post.Header{Time: location.Start}, ""},
		"another author":     {posttest.Bob, post.Header{Time: location.Start, Links: own}, ""},
	} {
		p, err := c.author.Sign(c.header, []byte(c.body))
		nodetest.Must(t, err)
		if _, err := read(p.Bytes(), location); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestClaimBits(t *testing.T) {
	type vector struct {
		Length int         `json:"post_length"`
		Links  int         `json:"linked_base_ids"`
		Span   bucket.Span `json:"duration_ms"`
		Extra  uint8       `json:"extra_bits"`
	}
	check := func(t *testing.T, cases []vector) {
		for _, c := range cases {
			h := post.Header{Length: c.Length, Links: make([]wire.Hash, c.Links)}
			if got := h.ClaimBits(wire.Main, c.Span); got != 18+c.Extra {
				t.Errorf("%+v: %d bits", c, got)
			}
		}
	}
	check(t, []vector{{10, 1, bucket.Week, 2}, {10, 2, bucket.Year, 1}, {10, 1, bucket.Minute, 5}})
	t.Run("Upstream", func(t *testing.T) {
		var file struct {
			Upstream struct {
				Work struct{ Cases []vector } `json:"post_pow"`
			}
			Derived struct {
				Cases []vector `json:"post_pow"`
			}
		}
		nodetest.Upstream(t, "post-vectors.json", &file)
		check(t, slices.Concat(file.Upstream.Work.Cases, file.Derived.Cases))
	})
	if got := (&post.Header{Length: 1 << 20}).LeastClaimBits(wire.Dev, bucket.Year); got != 3 {
		t.Errorf("a year demands %d bits", got)
	}
}

func FuzzParse(f *testing.F) {
	nodetest.Fuzz(f, post.Parse, posttest.Post(f, alice, location, "hello").Bytes())
}

func FuzzParseHead(f *testing.F) {
	nodetest.Fuzz(f, post.ParseHead, posttest.Post(f, alice, location, "hello").Head())
}
