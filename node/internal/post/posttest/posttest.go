// Package posttest makes the posts, bundles and recorded payloads that tests share.
package posttest

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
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
func Server(t testing.TB) (*peer.Identity, peer.Record) {
	own, err := peer.MineIdentity(context.Background(), pow.Searcher{}, wire.Dev.IdentityBits, time.Unix(0, 0))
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
func Bundle(l bucket.Location, posts ...*post.Post) *post.Bundle {
	b := &post.Bundle{BundleHeader: post.BundleHeader{Location: l.ID}}
	for _, p := range posts {
		b.Add(p.Bytes(), false)
	}
	return b
}
