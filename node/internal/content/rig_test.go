package content_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var (
	alice = post.NewAuthor(wire.Hash{1}, wire.Hash{})
	bob   = post.NewAuthor(wire.Hash{2}, wire.Hash{})
)

// rig is a lone server, which is responsible for everything.
type rig struct {
	simtest.Visitor
	net  *simtest.Network
	host *simtest.Host
	home bucket.Location // alice's
}

func newRig(t testing.TB) *rig {
	net := simtest.New(t)
	host := net.Start(simtest.Options{})
	return &rig{simtest.Visitor{T: t, Caller: net.Caller(), To: host.Target}, net, host, simtest.ThisMonth(bucket.User, alice.ID)}
}

func bubble(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		synctest.Wait() // A host that is still starting would call the made-up peers of a test, and find them gone.
		test(t, r)
	})
}

func (r *rig) write(n int) (posts []*post.Post) {
	for i := range n {
		posts = append(posts, simtest.Write(r.T, alice, fmt.Sprint("post ", i)))
	}
	return posts
}

// crowd fills the table with servers that are all nearer to the location.
func (r *rig) crowd(location wire.Hash) {
	for i := range 3 {
		record := simtest.NewRecord(simtest.NewIdentity(r.T), "10.1.0.1:443")
		record.ID = location
		record.ID[31] ^= byte(1 + i)
		r.host.Overlay.Table.Confirm(record, time.Now())
	}
}

// signed returns another server's bundle.
func signed(by *peer.Identity, location bucket.Location, posts ...*post.Post) *post.Bundle {
	b := &post.Bundle{BundleHeader: post.BundleHeader{Location: location.ID}}
	for _, p := range posts {
		b.Add(p.Bytes(), false)
	}
	resign(b, by)
	return b
}

func resign(b *post.Bundle, by *peer.Identity) {
	b.Sign(by, simtest.NewRecord(by, "10.1.0.1:443"), time.Now())
}

// lying returns a post that is longer than it declares.
func lying(t testing.TB) *post.Post {
	p, err := alice.Sign(post.Header{Time: wire.MillisOf(time.Now()), Length: 1, Links: []wire.Hash{alice.ID}}, make([]byte, 1<<20))
	nodetest.Must(t, err)
	return p
}

func wantAbuse(t *testing.T, err error, reason string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "bad; reason=") || !strings.Contains(err.Error(), reason) {
		t.Errorf("got %v, want a bad verdict for %q", err, reason)
	}
}

// wantMishap expects an error response, which always has the verdict "paid".
func wantMishap(t *testing.T, err error, message string) {
	t.Helper()
	if failure, ok := errors.AsType[*rpc.Failure](err); !ok || !strings.Contains(failure.Message, message) {
		t.Errorf("got %v, want an error response with %q", err, message)
	}
}
