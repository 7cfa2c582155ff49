package repair

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// leads reports whether this node is the nearest of a bucket's keepers that repair.
func (r *Repairer) leads(location wire.Hash) bool {
	for _, id := range r.view().keepers(location) {
		if id == r.Identity.ID || r.Overlay.Caller.Dialects.Of(id).Lenient {
			return id == r.Identity.ID
		}
	}
	return false
}

// restoreParent sees to it that readers are led to a finer bucket. If all of the parent's
// keepers were lost, so was its mark of overflow. Our posts are as valid in the
// parent, and carry the mark to a keeper that has nothing. At any other they are found or, being many, set it.
func (r *Repairer) restoreParent(ctx context.Context, l bucket.Location) {
	parent, ok := l.Parent()
	if !ok || !r.leads(l.ID) {
		return
	}
	if _, due := r.parents.SetIfAbsent(l.ID, true); !due {
		return
	}
	ours, err := r.Store.Index(parent.ID)
	if err != nil || ours.Overflowed {
		return
	}
	found := r.find(ctx, parent)
	var listed []wire.Hash
	for _, k := range found.keepers {
		held, err := r.bundle(ctx, k, parent)
		if err != nil || held.Overflowed {
			return
		}
		listed = append(listed, held.IDs...)
	}
	c, err := r.contents(l.ID)
	if err != nil || found.missed != nil {
		return
	}
	posts := slices.DeleteFunc(c.Posts[:min(len(c.Posts), store.OverflowPosts+1)], func(p store.Post) bool { return slices.Contains(listed, p.ID()) })
	for i := range posts {
		posts[i].Healed = true
	}
	if found.own {
		var added int
		if added, err = r.Store.Append(parent, posts, time.Now()); added > 0 && !ours.Held {
			err = r.Store.Overflow(parent, time.Now())
		}
	}
	for _, k := range found.keepers {
		_, failure := r.givePosts(ctx, k, store.Contents{Location: parent, Bundle: store.Bundle{Posts: posts, Overflowed: true}}, posts)
		err = errors.Join(err, failure)
	}
	r.Logger.Debug("parent bucket refilled", "bucket", parent.ID, "posts", len(posts), "error", err)
}
