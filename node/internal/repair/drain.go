package repair

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
)

const (
	// drainPatience is how long a drain goes on without placing a bucket. It outlasts a stock server's claim lock.
	drainPatience = 75 * time.Second
	// maxListed is how many unplaced buckets a drain describes.
	maxListed = 1000
)

// Progress says how far a drain has come.
type Progress struct {
	Started, Done   bool
	Buckets, Placed int
	Copies          int        // the fewest that a placed bucket has elsewhere
	Unplaced        []Unplaced // the first maxListed, once Done
	Err             error      // why the store could not be listed
}

// Unplaced is a bucket that some keeper lacks.
type Unplaced struct {
	Location bucket.Location
	Copies   int
	Cause    error
}

type drain struct {
	asked chan struct{}

	mu       sync.Mutex
	progress Progress
	run      int // tells a drain whether it is still the latest
}

// Drain takes the node out of the network, and starts to hand every bucket over, unless that is under way.
// Nothing is deleted.
func (r *Repairer) Drain() {
	d := &r.drain
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.progress.Started && !d.progress.Done {
		return
	}
	r.Leaving.Store(true)
	d.run, d.progress = d.run+1, Progress{Started: true}
	signal(d.asked)
}

// Rejoin ends a drain, and brings the node back.
func (r *Repairer) Rejoin() {
	d := &r.drain
	d.mu.Lock()
	defer d.mu.Unlock()
	r.Leaving.Store(false)
	d.run, d.progress = d.run+1, Progress{}
	r.Overlay.Regreet()
}

// Progress reports on the latest drain.
func (r *Repairer) Progress() Progress {
	r.drain.mu.Lock()
	defer r.drain.mu.Unlock()
	return r.drain.progress
}

// update changes the progress of that run, and reports whether it is still wanted.
func (d *drain) update(run int, change func(*Progress)) (wanted bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if wanted = d.run == run && d.progress.Started; wanted {
		change(&d.progress)
	}
	return wanted
}

func (r *Repairer) runDrains(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.drain.asked:
			r.drain.mu.Lock()
			run := r.drain.run
			r.drain.mu.Unlock()
			r.handOver(ctx, run)
		}
	}
}

func (r *Repairer) handOver(ctx context.Context, run int) {
	var left []*Unplaced
	err := r.Store.Each(func(l bucket.Location) error {
		left = append(left, &Unplaced{Location: l})
		return nil
	})
	wanted := func() bool { return ctx.Err() == nil && r.drain.update(run, func(*Progress) {}) }
	r.drain.update(run, func(p *Progress) { p.Buckets, p.Copies, p.Err = len(left), bucket.Copies, err })
	for advanced := time.Now(); wanted(); sleep(ctx, firstRetry) {
		var group errgroup.Group
		group.SetLimit(workers)
		for _, u := range left {
			group.Go(func() error {
				if u.Cause = context.Canceled; !wanted() {
					return nil
				}
				if u.Copies, u.Cause = r.offer(ctx, u.Location.ID); u.Cause == nil {
					r.drain.update(run, func(p *Progress) { p.Placed, p.Copies = p.Placed+1, min(p.Copies, cmp.Or(u.Copies, p.Copies)) })
				}
				return nil
			})
		}
		_ = group.Wait() // none fails
		before := len(left)
		if left = slices.DeleteFunc(left, func(u *Unplaced) bool { return u.Cause == nil }); len(left) < before {
			advanced = time.Now()
		}
		if time.Since(advanced) >= drainPatience || !slices.ContainsFunc(left, func(u *Unplaced) bool { return !isLasting(u.Cause) }) {
			break
		}
	}
	r.drain.update(run, func(p *Progress) {
		for _, u := range left[:min(len(left), maxListed)] {
			p.Unplaced = append(p.Unplaced, *u)
		}
		p.Done = true
		r.Logger.Info("drained", "buckets", p.Buckets, "placed", p.Placed)
	})
}
