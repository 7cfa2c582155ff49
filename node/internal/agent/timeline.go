package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/post/markup"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// maxEmpty is how many buckets in a row a read opens without finding a post.
	// It bounds the harm of a server that says every bucket has overflowed.
	maxEmpty = 256
	// maxUnread is how many buckets in a row may fail, each perhaps after minutes.
	maxUnread = 4
)

// Entry is a post as found in a timeline.
type Entry struct {
	*post.Post
	HTML     string
	Location bucket.Location
}

// Read yields a timeline's posts back to since, bucket by bucket and newest
// first, fetching as it goes. A bucket that cannot be read yields an error, and
// the read goes on if the caller does, unless the whole network seems to be lost.
func (a *Agent) Read(ctx context.Context, t bucket.Type, base wire.Hash, since time.Time) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		r := &reading{Agent: a, yield: yield, since: max(0, wire.MillisOf(since)), until: wire.MillisOf(time.Now()), seen: map[wire.Hash]bool{}}
		r.approach = fromOutside // a timeline's newest bucket is where crowds arrive
		for at := r.until; at >= r.since; {
			l := bucket.At(t, base, t.Spans()[0], at)
			if !r.read(ctx, l, false) {
				return
			}
			at = l.Start - 1
		}
	}
}

type reading struct {
	*Agent
	yield        func(Entry, error) bool
	since, until wire.Millis
	seen         map[wire.Hash]bool
	approach     approach
	empty        int
	unread       int
}

// read yields what overflowed from the bucket, which came later, and then its own posts.
//
// A bucket may have lost its keepers, and with them its mark of overflow. So the finer ones
// up to its newest post are opened too, as a guess, which leads no further if it finds nothing.
// Readers whom a cache serves do not guess, since no cache would spare an empty bucket's keepers.
func (r *reading) read(ctx context.Context, l bucket.Location, guess bool) (more bool) {
	c, err := r.open(ctx, l, r.approach)
	r.approach = straight
	if err == nil && c.unreached {
		err = errNoKeeper
	}
	if guess && ctx.Err() == nil && (err != nil || len(c.posts) == 0 && !c.mayOverflow) {
		return true
	}
	if r.empty++; r.empty > maxEmpty {
		r.yield(Entry{}, fmt.Errorf("stopped after %d buckets without a post", maxEmpty))
		return false
	}
	if err == nil {
		r.unread = 0
	} else if c = new(contents); !r.skip(ctx, l, err) {
		return false
	}
	var newest wire.Millis
	for _, p := range c.posts {
		newest = max(newest, p.Time)
	}
	for _, child := range l.Children() {
		likely := c.mayOverflow || len(c.posts) == 0 || !c.cached && child.Start <= newest
		// Until its newest post, the bucket had room.
		guess := !c.mayOverflow || child.End() <= newest
		if likely && child.Start <= r.until && child.End() > r.since && !r.read(ctx, child, guess) {
			return false
		}
	}
	own, _ := r.written.GetIfPresent(l.ID)
	posts := slices.AppendSeq(slices.Clone(own), maps.Values(c.posts))
	slices.SortFunc(posts, func(x, y *post.Post) int { return cmp.Or(cmp.Compare(y.Time, x.Time), bytes.Compare(x.ID[:], y.ID[:])) })
	for _, p := range posts {
		if r.seen[p.ID] || p.Time < r.since {
			continue
		}
		if html, ok := readable(p, l); ok && !markup.IsProfile(html) {
			r.seen[p.ID], r.empty = true, 0
			if !r.yield(Entry{p, html, l}, nil) {
				return false
			}
		}
	}
	return true
}

// skip reports a bucket that cannot be read, and says whether to try the next.
func (r *reading) skip(ctx context.Context, l bucket.Location, err error) (more bool) {
	if ctx.Err() != nil || errors.Is(err, errNoBootstrap) {
		r.yield(Entry{}, err)
		return false
	}
	if !r.yield(Entry{}, fmt.Errorf("posts from %s to %s: %w", minute(l.Start), minute(l.End()), err)) {
		return false
	}
	if r.unread++; r.unread == maxUnread {
		r.yield(Entry{}, fmt.Errorf("stopped after %d buckets in a row that could not be read", maxUnread))
	}
	return r.unread < maxUnread
}

func minute(m wire.Millis) string { return time.UnixMilli(int64(m)).UTC().Format("2006-01-02T15:04Z") }

// readable returns a post's body, unless that is broken or the post continues
// another author's. A heal proves no authorship, so readers must check it.
func readable(p *post.Post, l bucket.Location) (html string, ok bool) {
	html, err := p.HTML()
	if err != nil {
		return "", false
	}
	return html, l.Type != bucket.Sequel || slices.ContainsFunc(markup.Links(html), func(link markup.Link) bool {
		return link.Type == bucket.Sequel && link.Base == l.Base && checkParent(link, p.Author()) == nil
	})
}
