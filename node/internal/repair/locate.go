package repair

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/content"
	"github.com/hv-edge/hv-edge/node/internal/expiring"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// lookBack is how old a wide bucket may be, and still be found from its timeline alone.
	lookBack = 3 * bucket.Year
	// Requests' timelines are tried at this rate, each for a millisecond or two.
	namedPerSecond, namedQueue = 50, 1024
	hashtagsEvery, maxHashtags = time.Hour, 256
)

// Locator finds the fields of locations that are stored by id alone: those from a
// store of format 1, or from a stock server. No heal can be claimed without them.
//
// A post cannot be opened without the id of a timeline that it is in, so the search
// needs a start: a request, a trending hashtag, a stored post's id, or the operator.
// Each post that opens then names its author and its other timelines.
// It is safe for concurrent use.
type Locator struct {
	store  *store.Store
	logger *slog.Logger
	named  chan bucket.Location
	left   atomic.Int64
	asked  time.Time // for hashtags; only the watch uses it

	mu      sync.Mutex
	found   func(wire.Hash)
	unknown map[wire.Hash]bool
	tried   *otter.Cache[wire.Hash, bool] // timelines
}

// NewLocator returns a locator that knows of no location before Scan.
func NewLocator(s *store.Store, logger *slog.Logger) *Locator {
	return &Locator{
		store: s, logger: logger, named: make(chan bucket.Location, namedQueue),
		tried: expiring.New[wire.Hash, bool](maxRemembered, sweepTime), found: func(wire.Hash) {},
	}
}

// OnFound has a function told of each location that gains its fields.
func (c *Locator) OnFound(found func(wire.Hash)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.found = found
}

// Unlocated counts the locations whose fields are not known.
func (c *Locator) Unlocated() int64 { return c.left.Load() }

// Named takes a valid location from a request, and never waits.
func (c *Locator) Named(l bucket.Location) {
	if c.left.Load() > 0 {
		select {
		case c.named <- l:
		default:
		}
	}
}

// Run scans the store, and then tries what requests name until ctx ends.
func (c *Locator) Run(ctx context.Context) {
	if err := c.Scan(ctx); err != nil && ctx.Err() == nil {
		c.logger.Error("cannot list the store", "error", err)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case l := <-c.named:
			c.mu.Lock()
			searched := c.search([]bucket.Location{l}, []wire.Hash{l.Base})
			if c.mu.Unlock(); searched > 0 {
				sleep(ctx, time.Second/namedPerSecond)
			}
		}
	}
}

// Scan lists the locations to look for, and finds those of replies and sequels to stored posts.
func (c *Locator) Scan(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unknown = map[wire.Hash]bool{}
	c.tried.InvalidateAll()
	err := c.store.Each(func(l bucket.Location) error {
		if l.Span == 0 {
			c.unknown[l.ID] = true
		}
		return ctx.Err()
	})
	if c.left.Store(int64(len(c.unknown))); err != nil || len(c.unknown) == 0 {
		return err
	}
	return c.store.Each(func(l bucket.Location) error {
		index, err := c.store.Index(l.ID)
		for _, id := range index.IDs {
			c.search(slices.Concat(since(bucket.Reply, id, bucket.Month), since(bucket.Sequel, id, bucket.Year)), nil)
		}
		return cmp.Or(err, ctx.Err())
	})
}

// Try looks for the buckets of the timelines with those base ids.
func (c *Locator) Try(bases ...wire.Hash) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.search(nil, bases)
}

// since returns a timeline's buckets of one span, as far as lookBack.
func since(t bucket.Type, base wire.Hash, span bucket.Span) (all []bucket.Location) {
	now := wire.MillisOf(time.Now())
	for at := now; at >= max(0, now-wire.Millis(lookBack+span)); at -= wire.Millis(span) {
		all = append(all, bucket.At(t, base, span, at))
	}
	return all
}

// search tries those locations and timelines, and all that they lead to. It counts the timelines.
func (c *Locator) search(guesses []bucket.Location, bases []wire.Hash) (searched int) {
	for len(c.unknown) > 0 && len(guesses)+len(bases) > 0 {
		if last := len(guesses) - 1; last >= 0 {
			more, links := c.locate(guesses[last])
			guesses, bases = append(guesses[:last], more...), append(bases, links...)
			continue
		}
		if _, isNew := c.tried.SetIfAbsent(bases[0], true); isNew {
			searched++
			for t := range bucket.Sequel + 1 {
				for _, span := range t.Spans() {
					if span >= bucket.Day {
						guesses = append(guesses, since(t, bases[0], span)...)
					}
				}
			}
		}
		bases = bases[1:]
	}
	return searched
}

// locate tests one guess. If it is right, it returns the buckets and timelines that its posts point to.
func (c *Locator) locate(l bucket.Location) (guesses []bucket.Location, bases []wire.Hash) {
	if !c.unknown[l.ID] {
		return nil, nil
	}
	err := c.store.Locate(l, func(stored store.Post) (store.Post, bool) {
		p, sound := content.Open(stored.Bytes, l, l.End())
		if !sound {
			return stored, false
		}
		stored.Author, stored.Time, bases = p.Author(), p.Time, append(bases, p.Links...)
		for _, base := range p.Links {
			for t := range bucket.Sequel + 1 {
				for _, span := range t.Spans() {
					if guess := bucket.At(t, base, span, p.Time); c.unknown[guess.ID] {
						guesses = append(guesses, guess)
					}
				}
			}
		}
		return stored, true
	})
	if err != nil {
		c.logger.Warn("cannot note a bucket's timeline", "bucket", l.ID, "error", err)
		c.tried.Invalidate(l.Base) // A store refuses writes while it is copied, as one of format 1 is at its first start.
		return nil, nil
	}
	delete(c.unknown, l.ID)
	c.left.Store(int64(len(c.unknown)))
	c.found(l.ID)
	return append(guesses, l.Children()...), bases
}

// askForHashtags tries those that trend at some peer, now and then.
func (c *Locator) askForHashtags(ctx context.Context, r *Repairer) {
	if c.left.Load() == 0 || time.Since(c.asked) < hashtagsEvery {
		return
	}
	for _, p := range r.Overlay.Table.Sample(1) {
		c.asked = time.Now()
		request := rpc.Request{Kind: rpc.Trending, Payload: message.Trending{Limit: maxHashtags}.Bytes()}
		answer, _ := ask(ctx, r, p, request, wire.ParseJSON[message.TrendingAnswer]) // another is asked later
		for _, trend := range answer.Hashtags[:min(len(answer.Hashtags), maxHashtags)] {
			c.Try(bucket.HashtagID(trend.Hashtag))
		}
	}
}
