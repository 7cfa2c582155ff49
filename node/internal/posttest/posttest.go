// Package posttest makes the posts, bundles and recorded payloads that tests share.
package posttest

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"net/netip"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/bundle"
	"github.com/hv-edge/hv-edge/node/internal/identity"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// The fixtures' moment, authors, and Alice's bucket at that moment.
var (
	Now      = time.UnixMilli(1_700_000_000_000)
	Alice    = post.NewAuthor(wire.Hash{1}, wire.Hash{})
	Bob      = post.NewAuthor(wire.Hash{2}, wire.Hash{})
	Location = bucket.At(bucket.User, Alice.ID, bucket.Month, wire.MillisOf(Now))
)

// Server returns a dev identity and its record.
func Server(t testing.TB) (*identity.Identity, peer.Record) {
	own, err := identity.Mine(context.Background(), pow.Searcher{}, network.Dev.IdentityBits, time.Unix(0, 0))
	nodetest.Must(t, err)
	return own, peer.NewSelf(own, peer.Profile{Address: netip.MustParseAddrPort("10.9.9.9:443")}, time.Unix(0, 0)).Record()
}

// Post returns a post that links the location, dated at its start.
func Post(t testing.TB, author *post.Author, l bucket.Location, html string) *post.Post {
	p, err := author.Write(html, []wire.Hash{l.Base}, l.Start)
	nodetest.Must(t, err)
	return p
}

// Bundle returns an unsigned bundle.
func Bundle(l bucket.Location, posts ...*post.Post) *bundle.Bundle {
	b := &bundle.Bundle{Header: bundle.Header{Location: l.ID}}
	for _, p := range posts {
		b.Add(p.Sealed, false)
	}
	return b
}

// Encoded is anything with a binary form.
type Encoded interface{ Bytes() []byte }

// RoundTrip checks that a value decodes to itself, and not when cut short.
func RoundTrip[T Encoded](t *testing.T, want T, parse func([]byte) (T, error)) {
	t.Helper()
	got, err := parse(want.Bytes())
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
	if _, err := parse(want.Bytes()[:5]); err == nil {
		t.Fatalf("decoded 5 bytes of a %T", want)
	}
}

// Fuzz checks that whatever decodes is encoded in a form that stays the same.
func Fuzz[T Encoded](f *testing.F, parse func([]byte) (T, error), seeds ...[]byte) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		first, err := parse(input)
		if err != nil {
			return
		}
		second, err := parse(first.Bytes())
		if err != nil || string(second.Bytes()) != string(first.Bytes()) {
			t.Fatalf("%q changed on a second round: %v", first.Bytes(), err)
		}
	})
}

// Step is one action of the stock software; see testdata/stock/README.md.
type Step struct {
	Name      string
	Command   struct{ Op, Text string }
	Result    struct{ HTML string }
	Exchanges []struct {
		Millis            int64 `json:"time_millis"`
		Request, Response []byte
	}
}

// Recording returns the steps of a recording.
func Recording(t testing.TB, name string) []Step {
	file, err := os.Open(nodetest.Testdata(t, "stock/"+name+".json.gz"))
	nodetest.Must(t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	nodetest.Must(t, err)
	var recording struct{ Steps []Step }
	nodetest.Must(t, json.NewDecoder(text).Decode(&recording))
	return recording.Steps
}
