package agent

import (
	"context"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// A fetch is critical when its caller's deadline is this near.
const criticalWithin = 10 * time.Second

// pollEvery is how often a lookup looks at the progress of its fetches.
const pollEvery = 20 * time.Millisecond

// fetch is a fetch under way.
type fetch struct {
	peer    *Peer
	watch   rank.Watch
	cancel  context.CancelFunc
	started time.Time
	late    bool // the walk has gone on without it
	overdue bool // by measurement, and not for its server's past
	counted bool // toward the walk's frontier

	done   chan struct{} // closed once answer or err is set
	answer message.GetAnswer
	err    error
}

func (f *fetch) isDone() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// hedgedWalk is one walk of a lookup. It asks a server at a time, and goes on to the
// next without waiting when a fetch is late.
type hedgedWalk[B any] struct {
	*lookup[B]
	progress
	finished chan struct{}
	hedges   int // slots held of the agent's
	// A critical fetch is late at half the time that its caller has left.
	critical bool
	limit    time.Duration
}

func (h *lookup[B]) race(ctx context.Context, w *Walk) (answered bool, failure error) {
	r := &hedgedWalk[B]{lookup: h, progress: newProgress(w), finished: make(chan struct{}, 1)}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= criticalWithin && !h.ranks.Off {
		r.critical, r.limit = true, time.Until(deadline)/2
	}
	defer r.end()
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		r.collect()
		r.markLate()
		r.launch(ctx)
		if !slices.ContainsFunc(h.fetches, r.awaits) {
			return r.answered, r.failure
		}
		select {
		case <-r.finished:
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	return false, ctx.Err()
}

func (r *hedgedWalk[B]) collect() {
	r.fetches = slices.DeleteFunc(r.fetches, func(f *fetch) bool {
		if !f.isDone() {
			return false
		}
		if alive := r.note(r.Agent, f.peer, r.receive(f)); alive && !f.counted {
			r.route.Answered(f.peer)
		}
		return true
	})
	r.holdHedges(len(r.fetches) - 1)
}

func (r *hedgedWalk[B]) markLate() {
	now := time.Now()
	for _, f := range r.fetches {
		if !f.overdue {
			t := f.watch.Transfer()
			f.overdue = r.ranks.Overdue(f.peer.Ranked(), r.size(), t, now) || r.critical && !t.Began.IsZero() && now.Sub(t.Began) > r.limit
		}
		f.late = f.overdue || r.ranks.Demoted(f.peer.Record.ID)
	}
}

// launch starts as many fetches as are called for.
func (r *hedgedWalk[B]) launch(ctx context.Context) {
	for r.wantsMore() && r.holdHedges(len(r.fetches)) {
		r.route.Size = r.size()
		p := r.route.Next()
		if p == nil {
			break
		}
		if slices.Contains(r.origins, p.Record.ID) {
			r.answered = true
			r.route.Answered(p)
			continue
		}
		r.fetches = append(r.fetches, r.fetch(ctx, p, r.finished))
		r.markLate()
	}
	r.holdHedges(len(r.fetches) - 1)
}

func (r *hedgedWalk[B]) wantsMore() bool {
	expected := r.delivered()
	for _, f := range r.fetches {
		switch {
		case !f.late && !r.critical:
			return false
		case !f.late:
			expected++
		case r.settled() && r.keeps(f.peer.Record.ID):
			// The other keepers have delivered, so a farther server would add nothing.
			if expected++; !f.counted {
				f.counted = true
				r.route.Answered(f.peer)
			}
		}
	}
	return expected < bucket.Copies && r.bytes < maxLookupBytes
}

// holdHedges takes or returns slots until it holds n, and reports whether it does.
func (r *hedgedWalk[B]) holdHedges(n int) bool {
	for ; r.hedges > max(0, n); r.hedges-- {
		<-r.hedging
	}
	for ; r.hedges < n; r.hedges++ {
		select {
		case r.hedging <- struct{}{}:
		default:
			return false
		}
	}
	return true
}

// awaits reports whether the reader must still wait for a fetch.
func (r *hedgedWalk[B]) awaits(f *fetch) bool {
	id := f.peer.Record.ID
	switch {
	case !r.settled():
		return true
	case !r.keeps(id) || slices.Contains(r.origins, id):
		return !f.late && r.delivered() < bucket.Copies
	case !f.late:
		return true
	case r.ranks.Demoted(id), r.critical && time.Since(f.started) > r.limit:
		return false
	}
	// It may hold a post that the others lack, the likelier the fewer they are.
	missing := max(1, bucket.Copies-r.delivered())
	return time.Since(f.started) < time.Duration(missing)*r.ranks.Patience
}

// end cancels the losers. A keeper's fetch is no duplicate, and is left to
// finish: its bundle shows what to heal, and may add posts.
func (r *hedgedWalk[B]) end() {
	r.holdHedges(0)
	r.fetches = slices.DeleteFunc(r.fetches, func(f *fetch) bool {
		id := f.peer.Record.ID
		if r.critical && f.overdue {
			r.ranks.Missed(id)
		}
		if r.keeps(id) && !slices.Contains(r.origins, id) {
			return false
		}
		f.cancel()
		return true
	})
}

func (h *lookup[B]) keeps(id wire.Hash) bool {
	return slices.Contains(h.roster.Keepers(h.location.ID), id)
}

// settled reports whether a reader could go by what the lookup holds: content from
// a responsible server, or two keepers saying that there is none.
func (h *lookup[B]) settled() bool {
	frontier, keepers := h.roster.Frontier(h.location.ID), 0
	for _, r := range h.replicas {
		if r.stale {
			continue
		}
		if !r.empty && r.intact && wire.Agreement(r.origin, h.location.ID) >= frontier {
			return true
		}
		if h.keeps(r.origin) {
			keepers++
		}
	}
	return keepers >= 2
}

// size is the one by which every server of this location is judged.
func (h *lookup[B]) size() int {
	advertised := slices.Clone(h.advertised)
	for _, f := range h.fetches {
		if size := f.watch.Transfer().Advertised; size > 0 {
			advertised = append(advertised, size)
		}
	}
	return rank.CommonSize(advertised, h.lastSize)
}

func (h *lookup[B]) abandon() {
	for _, f := range h.fetches {
		f.cancel()
	}
}

// afterwards does, in the background, what a lookup leaves: an audit, uploads, the wait for
// late keepers, and then heal. From here on, verify checks their bundles.
func (h *lookup[B]) afterwards(verify func([]byte) (*replica[B], error), heal func(context.Context)) {
	if len(h.fetches) == 0 && !h.found() {
		return
	}
	h.verify = verify
	started := h.tasks.start(func(ctx context.Context) {
		h.audit(ctx)
		defer context.AfterFunc(ctx, h.abandon)()
		h.upload(ctx)
		for _, f := range h.fetches {
			<-f.done
			if err := h.receive(f); ctx.Err() == nil {
				new(progress).note(h.Agent, f.peer, err)
			}
		}
		h.noteGaps()
		heal(ctx)
	})
	if !started {
		h.abandon()
	}
}

// noteGaps ranks down a keeper that was empty while two others were not.
func (h *lookup[B]) noteGaps() {
	empty := slices.DeleteFunc(slices.Clone(h.replicas), func(r *replica[B]) bool { return !r.empty })
	for _, r := range empty {
		if len(h.replicas)-len(empty) >= 2 && r.holder != nil && h.keeps(r.origin) {
			h.ranks.Lacked(r.origin)
		}
	}
}
