package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/bundle"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// contents is what several servers' bundles say of one bucket. Every post is
// signed by its author, so all bundles are merged and none can hide one.
type contents struct {
	posts map[wire.Hash]*post.Post
	// mayOverflow is any bundle's word, which is reason enough for a reader to look.
	mayOverflow bool
	// overflowed is the fullest bundle's, the one that stock readers go by.
	overflowed bool
}

// open returns a bucket's contents, and starts the heals and uploads that it finds are due.
func (a *Agent) open(ctx context.Context, l bucket.Location, direct bool) (*contents, error) {
	release, err := a.posts.fetching.take(ctx, l.ID)
	if err != nil {
		return nil, err
	}
	defer release()
	if held, ok := a.posts.copies.Get(l.ID); ok && !direct {
		return held, nil
	}

	c := &contents{posts: map[wire.Hash]*post.Post{}}
	h := &haul[*bundle.Bundle]{Agent: a, kind: envelope.GetPostBundle, location: l, direct: direct}
	h.verify = func(encoded []byte) (*replica[*bundle.Bundle], error) { return a.verifyPosts(encoded, l, c) }
	if err := gather(ctx, h, a.posts); err != nil {
		return nil, err
	}
	if len(h.replicas) == 0 {
		return nil, errors.New("no server that answered is responsible for the bucket")
	}
	slices.SortStableFunc(h.replicas, func(x, y *replica[*bundle.Bundle]) int { return cmp.Compare(y.bundle.Count, x.bundle.Count) })
	for _, r := range h.replicas {
		c.mayOverflow = c.mayOverflow || r.bundle.Overflowed
	}
	c.overflowed = h.replicas[0].bundle.Overflowed

	life := liveCopyLife
	if l.Elapsed(wire.MillisOf(a.now())) {
		life = endedCopyLife
	}
	a.posts.copies.Put(l.ID, c, entryWeight+h.bytes, life)
	if len(c.posts) > 0 {
		a.chores.start(func(ctx context.Context) {
			h.upload(ctx)
			a.healPosts(ctx, l, h.replicas)
		})
	}
	return c, nil
}

// verifyPosts adds a bundle's good posts to c. A stock server can be led to
// store a bad one, which is no reason to lose the others.
func (a *Agent) verifyPosts(encoded []byte, l bucket.Location, c *contents) (*replica[*bundle.Bundle], error) {
	b, err := bundle.Parse(encoded)
	if err != nil {
		return nil, err
	}
	if err := b.Header.Verify(a.rules, l, a.now()); err != nil {
		return nil, err
	}
	r := &replica[*bundle.Bundle]{bundle: b, encoded: encoded, origin: b.Peer.ID, empty: b.Count == 0, intact: true}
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
