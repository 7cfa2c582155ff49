// Package repair keeps each stored bucket on its three keepers, whether or not
// anyone reads it. It uses only the calls with which readers heal.
package repair

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/dht"
	"github.com/hv-edge/hv-edge/node/internal/expiring"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// The budget. Drain alone may exceed it.
const (
	CallsPerSecond = 5
	CallBurst      = 2000
	BytesPerSecond = 1 << 20
	ByteBurst      = 64 << 20
)

const (
	workers = 4
	// settleTime lets a burst of changes to the table end before buckets move.
	settleTime = time.Second
	// sweepTime is how long one offer of every bucket takes, where Tick and the budget allow.
	sweepTime = 24 * time.Hour

	// A bucket that was not placed is tried again after 2 s, 4 s and so on, and then left to the sweep.
	firstRetry, maxTries = 2 * time.Second, 10
	maxRetrying          = 1 << 16
	maxRemembered        = 1 << 16

	// watchSample is how many buckets' keepers are pinged each Tick.
	watchSample = 32
	// stockWatch is the least time between pings to a stock server, which counts them against us.
	stockWatch = time.Minute
)

// Config is all that a Repairer needs.
type Config struct {
	Identity *peer.Identity
	Overlay  *dht.Overlay
	Store    *store.Store
	Locator  *Locator
	Leaving  *atomic.Bool  // set while the node drains, and afterwards
	Tick     time.Duration // between pings to the other keepers, and at most between two offers of the sweep
	Logger   *slog.Logger
}

// Stats counts what repair has done since start-up.
type Stats struct {
	Offers, Posts, Votes, Bytes, Released atomic.Int64
	Waiting                               atomic.Int64 // buckets not placed, and still being tried
}

// Repairer is safe for concurrent use.
type Repairer struct {
	Config
	Stats Stats

	changed      chan struct{}
	calls, bytes *rate.Limiter
	sent         *otter.Cache[delivery, int] // bytes, within a day
	down         *otter.Cache[wire.Hash, bool]
	pinged       *otter.Cache[wire.Hash, bool]
	parents      *otter.Cache[wire.Hash, bool] // those checked lately
	drain        drain

	mu      sync.Mutex
	retries map[wire.Hash]retry
	watched wire.Hash // the last bucket whose keepers were pinged
}

type retry struct {
	tries int
	due   time.Time
}

// New returns a repairer, which calls no one before Run.
func New(config Config) *Repairer {
	return &Repairer{
		Config: config, changed: make(chan struct{}, 1), retries: map[wire.Hash]retry{},
		calls: rate.NewLimiter(CallsPerSecond, CallBurst), bytes: rate.NewLimiter(BytesPerSecond, ByteBurst),
		sent: expiring.With(otter.Options[delivery, int]{
			MaximumSize: maxRemembered, ExpiryCalculator: otter.ExpiryCreating[delivery, int](sweepTime),
		}),
		down:    expiring.New[wire.Hash, bool](maxRemembered, downTime),
		pinged:  expiring.New[wire.Hash, bool](maxRemembered, stockWatch),
		parents: expiring.New[wire.Hash, bool](maxRemembered, parentTicks*config.Tick),
		drain:   drain{asked: make(chan struct{}, 1)},
	}
}

// Changed says that the peers may have changed.
func (r *Repairer) Changed() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// Offer has a bucket offered soon.
func (r *Repairer) Offer(id wire.Hash) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.retries) < maxRetrying {
		r.retries[id] = retry{due: time.Now()}
	}
	r.Changed()
}

// Run repairs until ctx ends.
func (r *Repairer) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { r.runWatch(ctx) })
	group.Go(func() { r.runDrains(ctx) })

	// The sweep starts anywhere, so that restarts starve no bucket.
	before, cursor, swept := r.view(), r.anywhere(), time.Now()
	r.offerEach(ctx, func(id wire.Hash) bool { return !before.responsible(id, r.Identity.ID) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
			sleep(ctx, settleTime)
		case <-time.After(r.untilDue(swept)):
		}
		if now := r.view(); !slices.Equal(before, now) {
			r.offerEach(ctx, func(id wire.Hash) bool { return before.differs(now, id, r.Identity.ID) })
			before = now
		}
		r.offerDue(ctx)
		if time.Since(swept) >= r.sweepStep() {
			cursor, swept = r.sweep(ctx, cursor), time.Now()
		}
	}
}

// anywhere draws an id from the part of the id space that our buckets lie in.
func (r *Repairer) anywhere() wire.Hash {
	id, own := wire.Random(), r.Identity.ID
	near := r.view().around(own)
	for bit := range min(wire.Agreement(near[0], near[len(near)-1]), 64) {
		mask := byte(0x80) >> (bit % 8)
		id[bit/8] = id[bit/8]&^mask | own[bit/8]&mask
	}
	return id
}

func sleep(ctx context.Context, d time.Duration) (slept bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (r *Repairer) sweepStep() time.Duration {
	usage, _ := r.Store.Usage() // status reports a store that fails
	return min(r.Tick, max(time.Second, sweepTime/time.Duration(max(1, usage.Locations))))
}

func (r *Repairer) untilDue(swept time.Time) time.Duration {
	wait := r.sweepStep() - time.Since(swept)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, waiting := range r.retries {
		wait = min(wait, time.Until(waiting.due))
	}
	return wait
}

func (r *Repairer) offerEach(ctx context.Context, wanted func(wire.Hash) bool) {
	group := newWorkers()
	err := r.Store.Each(func(l bucket.Location) error {
		if l.Span != 0 && wanted(l.ID) {
			group.Go(func() error { r.try(ctx, l.ID, 0); return nil })
		}
		return ctx.Err()
	})
	if err = cmp.Or(group.Wait(), err); err != nil && ctx.Err() == nil {
		r.Logger.Error("repair cannot list the store", "error", err)
	}
}

func newWorkers() *errgroup.Group {
	group := new(errgroup.Group)
	group.SetLimit(workers)
	return group
}

func (r *Repairer) offerDue(ctx context.Context) {
	r.mu.Lock()
	waiting := maps.Clone(r.retries)
	r.mu.Unlock()
	group, now := newWorkers(), time.Now()
	for id, last := range waiting {
		if !last.due.After(now) {
			group.Go(func() error { r.try(ctx, id, last.tries); return nil })
		}
	}
	_ = group.Wait() // none fails
}

// sweep offers the bucket after the cursor, and returns its id.
func (r *Repairer) sweep(ctx context.Context, cursor wire.Hash) wire.Hash {
	next := r.following(cursor, 1)
	if len(next) == 0 || r.Leaving.Load() {
		return cursor
	}
	if l := next[0]; l.Span != 0 {
		r.try(ctx, l.ID, maxTries-1)
		r.restoreParent(ctx, l)
	}
	return next[0].ID
}

// following returns up to count locations after an id, going round past the end.
func (r *Repairer) following(id wire.Hash, count int) []bucket.Location {
	page, _ := r.Store.Page(store.After(id), count) // status reports a store that fails
	rest, _ := r.Store.Page(nil, count-len(page))
	return append(page, slices.DeleteFunc(rest, func(l bucket.Location) bool { return slices.Contains(page, l) })...)
}

// try offers a bucket, and notes when to do so again.
func (r *Repairer) try(ctx context.Context, id wire.Hash, tries int) {
	var err error
	if !r.Leaving.Load() {
		_, err = r.offer(ctx, id)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.Logger.Debug("bucket not placed", "bucket", id, "error", err)
	}
	last, waiting := r.retries[id]
	if waiting {
		tries = min(tries, last.tries)
	}
	if err == nil || isLasting(err) || tries >= maxTries {
		delete(r.retries, id)
	} else if waiting || len(r.retries) < maxRetrying {
		r.retries[id] = retry{tries + 1, time.Now().Add(firstRetry << tries)}
	}
	r.Stats.Waiting.Store(int64(len(r.retries)))
}

func (r *Repairer) runWatch(ctx context.Context) {
	for sleep(ctx, r.Tick) {
		r.Locator.askForHashtags(ctx, r)
		r.Watch(ctx)
	}
}

// Watch pings the other keepers of our buckets, since announces take minutes to find one gone. Run does so each Tick.
func (r *Repairer) Watch(ctx context.Context) {
	keepers := map[wire.Hash]peer.Record{}
	r.mu.Lock()
	sample := r.following(r.watched, watchSample)
	if len(sample) > 0 {
		r.watched = sample[len(sample)-1].ID
	}
	r.mu.Unlock()
	for _, l := range sample {
		for _, keeper := range keepersAmong(r.nearest(l.ID), l.ID) {
			keepers[keeper.ID] = keeper
		}
	}
	delete(keepers, r.Identity.ID)
	var group sync.WaitGroup
	for id, keeper := range keepers {
		if _, due := r.pinged.SetIfAbsent(id, true); due || r.Overlay.Caller.Dialects.Of(id).Lenient {
			group.Go(func() {
				if _, _, err := r.Overlay.Caller.Ping(ctx, rpc.TargetOf(keeper)); err != nil {
					r.Overlay.Doubt(id)
				}
			})
		}
	}
	group.Wait()
}
