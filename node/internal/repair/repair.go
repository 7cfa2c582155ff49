// Package repair keeps each stored bucket on its three keepers, whether or not
// anyone reads it. It uses only the calls with which readers heal.
package repair

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/dht"
	"github.com/hv-edge/hv-edge/node/internal/expiring"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	workers = 4
	// settleTime lets a burst of changes to the table end before buckets move.
	settleTime = time.Second
	// restPerBucket spaces the passes over a large store, which a peer could cause without end by coming and going.
	restPerBucket = 20 * time.Microsecond
	// sweepTime is how long one offer of every bucket takes, where Tick and the budget allow.
	sweepTime = 24 * time.Hour

	maxRemembered = 1 << 16
	// strictTime is how long a stock server that refused a far claim gets no other.
	strictTime = 7 * 24 * time.Hour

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
}

// Repairer is safe for concurrent use.
type Repairer struct {
	Config
	Stats Stats

	changed            chan struct{}
	calls, bytes       *rate.Limiter
	sent               *otter.Cache[delivery, int] // bytes, within a day
	queue              *queue
	accounts           *otter.Cache[wire.Hash, account]
	down, slow, strict *otter.Cache[wire.Hash, bool]
	pinged             *otter.Cache[wire.Hash, bool]
	parents            *otter.Cache[wire.Hash, bool] // those checked lately
	drain              drain

	mu      sync.Mutex
	watched wire.Hash // the last bucket whose keepers were pinged
}

// New returns a repairer, which calls no one before Run.
func New(config Config) *Repairer {
	return &Repairer{
		Config: config, changed: make(chan struct{}, 1), queue: newQueue(),
		calls: rate.NewLimiter(callsPerSecond, callBurst), bytes: rate.NewLimiter(bytesPerSecond, byteBurst),
		sent: expiring.With(otter.Options[delivery, int]{
			MaximumSize: maxRemembered, ExpiryCalculator: otter.ExpiryCreating[delivery, int](sweepTime),
		}),
		down:     expiring.New[wire.Hash, bool](maxRemembered, downTime),
		slow:     expiring.New[wire.Hash, bool](maxRemembered, slowTime),
		strict:   expiring.New[wire.Hash, bool](maxRemembered, strictTime),
		accounts: expiring.New[wire.Hash, account](maxRemembered, sweepTime),
		pinged:   expiring.New[wire.Hash, bool](maxRemembered, stockWatch),
		parents:  expiring.New[wire.Hash, bool](maxRemembered, parentTicks*config.Tick),
		drain:    drain{asked: make(chan struct{}, 1)},
	}
}

// Changed says that the peers may have changed.
func (r *Repairer) Changed() { signal(r.changed) }

// Offer has a bucket offered soon.
func (r *Repairer) Offer(id wire.Hash) { r.queue.add(id, bucket.Copies, maxTries) }

// Waiting counts the buckets that were not placed, and are still being tried.
func (r *Repairer) Waiting() int64 { return r.queue.failing() }

// Run repairs until ctx ends.
func (r *Repairer) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	for _, run := range []func(context.Context){r.runChanges, r.runSweep, r.runWatch, r.runDrains} {
		group.Go(func() { run(ctx) })
	}
	for ctx.Err() == nil {
		j, due, ok := r.queue.next(r.slowKeepers)
		if ok {
			group.Go(func() { r.queue.done(j, r.try(ctx, j)) })
			continue
		}
		select {
		case <-ctx.Done():
		case <-r.queue.wake:
		case <-due:
		}
	}
}

// try offers a bucket, and reports whether to do so again.
func (r *Repairer) try(ctx context.Context, j job) (retry bool) {
	if r.Leaving.Load() {
		return false
	}
	if j.behind {
		_, _ = r.offer(ctx, j.id, j.slow...) // the whole offer follows
		return true
	}
	_, err := r.offer(ctx, j.id)
	if err != nil {
		r.Logger.Debug("bucket not placed", "bucket", j.id, "error", err)
	}
	return err != nil && !isLasting(err)
}

// runChanges queues the buckets that are not ours, and then those whose keepers change.
func (r *Repairer) runChanges(ctx context.Context) {
	before := r.view()
	r.queueEach(ctx, func(id wire.Hash) (int, bool) { return bucket.Copies, !before.responsible(id, r.Identity.ID) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
			sleep(ctx, settleTime)
		}
		if now := r.view(); !slices.Equal(before, now) {
			r.queueEach(ctx, func(id wire.Hash) (int, bool) { return before.left(now, id), before.differs(now, id, r.Identity.ID) })
			before = now
			usage, _ := r.Store.Usage() // status reports a store that fails
			sleep(ctx, time.Duration(usage.Locations)*restPerBucket)
		}
	}
}

func (r *Repairer) queueEach(ctx context.Context, judge func(wire.Hash) (copies int, wanted bool)) {
	err := r.Store.Each(func(l bucket.Location) error {
		if copies, wanted := judge(l.ID); wanted && l.Span != 0 {
			r.queue.add(l.ID, copies, maxTries)
		}
		return ctx.Err()
	})
	if err != nil && ctx.Err() == nil {
		r.Logger.Error("repair cannot list the store", "error", err)
	}
}

// runSweep queues each bucket in turn, behind all others. It starts anywhere, so that restarts starve none.
func (r *Repairer) runSweep(ctx context.Context) {
	for cursor := r.anywhere(); sleep(ctx, r.sweepStep()); {
		for _, l := range r.following(cursor, 1) {
			if cursor = l.ID; l.Span != 0 && !r.Leaving.Load() {
				r.queue.add(l.ID, bucket.Copies+1, 1)
				r.restoreParent(ctx, l)
			}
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

// following returns up to count locations after an id, going round past the end.
func (r *Repairer) following(id wire.Hash, count int) []bucket.Location {
	page, _ := r.Store.Page(store.After(id), count) // status reports a store that fails
	rest, _ := r.Store.Page(nil, count-len(page))
	return append(page, slices.DeleteFunc(rest, func(l bucket.Location) bool { return slices.Contains(page, l) })...)
}

func (r *Repairer) runWatch(ctx context.Context) {
	for sleep(ctx, r.Tick) {
		r.Changed() // some changes to the table are not reported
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
