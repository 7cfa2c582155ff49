package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// maxWalks is how often a read looks for a bucket's servers.
const maxWalks = 4

var errNoKeeper = errors.New("none of the servers that keep the bucket answered")

// contents is what several servers' bundles say of one bucket. Every post is
// signed by its author, so all bundles are merged and none can hide one.
type contents struct {
	posts map[wire.Hash]*post.Post
	// mayOverflow is set if any bundle says so, which makes a reader look.
	mayOverflow bool
	// overflowed is the fullest bundle's, the one that stock readers go by.
	overflowed bool
	// unreached is set if it is empty only by the word of servers that stand in for its keepers.
	unreached bool
	// cached is set if a cache supplied some of it.
	cached bool
}

// approach is how a walk starts.
type approach int

const (
	straight    approach = iota // at the radius, or with none at the keepers
	fromOutside                 // at the radius, or with none where the first caches would be
	pastCaches                  // at the keepers, to learn what they hold now
)

// open returns a bucket's contents, and starts the heals and uploads that it finds are due.
func (a *Agent) open(ctx context.Context, l bucket.Location, how approach) (*contents, error) {
	release, err := a.posts.fetching.take(ctx, l.ID)
	if err != nil {
		return nil, err
	}
	defer release()
	if held, ok := a.posts.copies.GetIfPresent(l.ID); ok && how != pastCaches {
		return held.value, nil
	}

	c := &contents{posts: map[wire.Hash]*post.Post{}}
	h := &lookup[*post.Bundle]{Agent: a, kind: rpc.GetPostBundle, location: l, direct: how == pastCaches, outside: how == fromOutside}
	h.verify = func(encoded []byte) (*replica[*post.Bundle], error) { return a.verifyPosts(encoded, l, c) }
	if err := a.findPosts(ctx, h); err != nil {
		return nil, err
	}
	fullestFirst(h.replicas)
	for _, r := range h.replicas {
		c.mayOverflow, c.cached = c.mayOverflow || r.bundle.Overflowed, c.cached || r.holder == nil
	}
	c.overflowed = h.replicas[0].bundle.Overflowed
	c.unreached = !h.found() && h.missedKeepers()

	life := liveCopyLife
	if l.Elapsed(wire.MillisOf(time.Now())) && !c.unreached {
		life = endedCopyLife
	}
	a.posts.copies.Set(l.ID, localCopy[*contents]{c, h.bytes, life})

	late := &contents{posts: maps.Clone(c.posts)}
	h.afterwards(func(encoded []byte) (*replica[*post.Bundle], error) { return a.verifyPosts(encoded, l, late) }, func(ctx context.Context) {
		if len(late.posts) > len(c.posts) {
			a.posts.copies.Invalidate(l.ID)
		}
		fullestFirst(h.replicas)
		a.healPosts(ctx, l, h.replicas)
	})
	return c, nil
}

// findPosts gathers at least one bundle. Far servers go on naming a bucket's dead
// ones for long, so a walk that finds none starts again with a fresh sample of peers.
func (a *Agent) findPosts(ctx context.Context, h *lookup[*post.Bundle]) error {
	for walks := 1; ; walks++ {
		if err := gather(ctx, h, a.posts); err != nil || len(h.replicas) > 0 {
			return err
		}
		h.abandon()
		if walks == maxWalks || a.join(ctx) != nil {
			return errNoKeeper
		}
		h.visited, h.fetches = nil, nil
	}
}

func fullestFirst(replicas []*replica[*post.Bundle]) {
	slices.SortStableFunc(replicas, func(x, y *replica[*post.Bundle]) int { return cmp.Compare(y.bundle.Count, x.bundle.Count) })
}

// sizeLie is a bundle whose posts are not as long as its signer says.
type sizeLie struct {
	signer       wire.Hash
	signed, sent int
}

func (l *sizeLie) Error() string {
	return fmt.Sprintf("signed for %d bytes of posts, and sent %d", l.signed, l.sent)
}

// findSizeLie looks into a bundle that does not parse. It returns a *sizeLie or nil.
func (a *Agent) findSizeLie(encoded []byte, l bucket.Location) error {
	var header post.BundleHeader
	r := wire.NewReader(encoded)
	r.Version()
	headerSize, _ := r.Uint(8), r.Uint(8)
	r.JSON(headerSize, &header)
	lie := &sizeLie{signer: header.Peer.ID, sent: len(r.Rest())}
	for _, length := range header.Lengths {
		lie.signed += int(length)
	}
	if lie.signed != lie.sent && r.End() == nil && header.Verify(a.rules, l, time.Now()) == nil {
		return lie
	}
	return nil
}

// verifyPosts adds a bundle's good posts to c. A stock server can be led to
// store a bad one, which is no reason to lose the others.
func (a *Agent) verifyPosts(encoded []byte, l bucket.Location, c *contents) (*replica[*post.Bundle], error) {
	b, err := post.ParseBundle(encoded)
	if err != nil {
		return nil, cmp.Or(a.findSizeLie(encoded, l), err)
	}
	if err := b.BundleHeader.Verify(a.rules, l, time.Now()); err != nil {
		return nil, err
	}
	r := &replica[*post.Bundle]{bundle: b, encoded: encoded, origin: b.Peer.ID, signed: b.Time, empty: b.Count == 0, intact: true}
	r.stale = !b.Sealed && a.outlived(b.Time)
	for i, id := range b.IDs {
		if known := c.posts[id]; known != nil && bytes.Equal(known.Bytes(), b.Posts[i]) {
			continue
		}
		if p, err := b.Open(i, a.rules, l); err == nil {
			c.posts[id] = p
		} else {
			r.intact = false
		}
	}
	return r, nil
}
