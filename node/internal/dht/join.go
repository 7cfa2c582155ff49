package dht

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	enoughPeers = 8

	// Seeds that start with us are asked again soon, then ever less often. Stock
	// servers ban a caller that keeps up more than one request in 2 s.
	firstRetry = 2 * time.Second
	lastRetry  = 2 * time.Minute
	// A full table still asks one seed after this many rounds, in case it is cut off from the rest.
	reseedRounds = 30

	// recheck is how soon a peer that missed a call gets the next.
	recheck = 10 * time.Second
)

// Run joins the network and keeps the table true, until ctx ends.
func (o *Overlay) Run(ctx context.Context) {
	var group sync.WaitGroup
	for range probeWorkers {
		group.Go(func() { o.runProbes(ctx) })
	}
	group.Go(func() { o.runSeeds(ctx) })
	o.runAnnounces(ctx)
	group.Wait()
}

func (o *Overlay) runSeeds(ctx context.Context) {
	var asked time.Time
	needed := func() bool { return o.Table.Len() < enoughPeers || time.Since(asked) >= reseedRounds*o.Round }
	for wait := firstRetry; len(o.Seeds) > 0 || o.FindSeeds != nil; wait = min(2*wait, lastRetry) {
		if needed() {
			seeds, failure := o.seeds(ctx)
			answered := false
			for _, seed := range seeds {
				if needed() {
					asked = time.Now()
					failure = o.learnFrom(ctx, seed)
					answered = answered || failure == nil
				}
			}
			if answered {
				failure = nil
			}
			o.seedFailure.Store(&failure)
		}
		if o.Table.Len() > 0 {
			wait = max(lastRetry, o.Round)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

func (o *Overlay) seeds(ctx context.Context) ([]netip.AddrPort, error) {
	seeds, err := rpc.Seeds(ctx, o.Seeds, o.FindSeeds)
	if err != nil && ctx.Err() == nil {
		o.Logger.Warn("bootstrap failed", "error", err)
	}
	o.found.Store(&seeds)
	if len(seeds) == 0 {
		return nil, cmp.Or(err, errors.New("none was found"))
	}
	return seeds, nil
}

func (o *Overlay) learnFrom(ctx context.Context, seed netip.AddrPort) error {
	from, records, err := o.Caller.Bootstrap(ctx, seed)
	if err != nil {
		if ctx.Err() == nil {
			o.Logger.Warn("bootstrap failed", "seed", seed, "error", err)
		}
		return fmt.Errorf("%v: %w", seed, err)
	}
	for _, record := range records {
		if record.ID == from.ID && record.AddrPort() == seed && o.Table.Check(&record, time.Now()) == nil {
			o.confirm(record)
		} else {
			o.Hear(record)
		}
	}
	return nil
}

func (o *Overlay) runAnnounces(ctx context.Context) {
	round := time.Now().Add(o.Round)
	for ctx.Err() == nil {
		if !time.Now().Before(round) {
			o.makeRound(ctx)
			round = time.Now().Add(o.Round)
		}
		if entry, ok := o.mostUrgent(); ok {
			o.announce(ctx, entry.Record)
			continue
		}
		wait := time.Until(round)
		if _, ok := o.Table.Stalest(func(e *Entry, _ int) bool { return e.Failures > 0 }); ok {
			wait = min(wait, recheck)
		}
		select {
		case <-ctx.Done():
		case <-o.changed:
		case <-time.After(wait):
		}
	}
}

// mostUrgent takes the best tier first. Announces go one at a time, so a slow
// peer at the front would keep us unknown to all the others.
func (o *Overlay) mostUrgent() (Entry, bool) {
	urgent, best := o.isUrgent(), math.MaxInt
	_, some := o.Table.Stalest(func(e *Entry, nearer int) bool {
		if !urgent(e, nearer) {
			return false
		}
		best = min(best, o.Caller.Ranks.Tier(e.ID, 0))
		return true
	})
	if !some {
		return Entry{}, false
	}
	entry, ok := o.Table.Stalest(func(e *Entry, nearer int) bool {
		return urgent(e, nearer) && o.Caller.Ranks.Tier(e.ID, 0) <= best
	})
	if !ok { // its tier has just changed
		return o.Table.Stalest(urgent)
	}
	return entry, true
}

// isUrgent picks peers that missed a call or are doubted, and seeds and neighbours that may not
// know us. Each names nearer ones, so greeting them is the search for our own id.
func (o *Overlay) isUrgent() func(*Entry, int) bool {
	now, seeds := time.Now(), o.Seeds
	if found := o.found.Load(); found != nil {
		seeds = *found
	}
	return func(e *Entry, nearer int) bool {
		if e.Failures > 0 {
			return now.Sub(e.Tried) >= recheck
		}
		if e.Doubted || nearer < neighbours && e.Tried.Before(o.neighbourLost) {
			return true
		}
		return !e.Greeted && (nearer < neighbours || slices.Contains(seeds, e.AddrPort()))
	}
}

// recheckNeighbours has every neighbour called, at most once a round, if the evicted peer was
// one. Servers fail together, and dead ones keep us from taking over their buckets.
func (o *Overlay) recheckNeighbours(evicted wire.Hash) {
	own, now := o.Self.Record(), time.Now()
	nearest := o.Table.Nearest(own.ID, neighbours, own)
	if now.Sub(o.neighbourLost) >= o.Round && wire.Agreement(own.ID, evicted) >= wire.Agreement(own.ID, nearest[len(nearest)-1].ID) {
		o.neighbourLost = now
	}
}

// makeRound calls a neighbour, whose presence decides what we are responsible
// for, then any peer that is not demoted, then a lost one.
func (o *Overlay) makeRound(ctx context.Context) {
	began := time.Now()
	o.Caller.Ranks.Churn(o.rankedPeers)
	for _, within := range []int{enoughPeers, o.Table.Len()} {
		entry, ok := o.Table.Stalest(func(e *Entry, nearer int) bool {
			return nearer < within && e.Tried.Before(began) && (nearer < enoughPeers || !o.Caller.Ranks.Demoted(e.ID))
		})
		if ok {
			o.announce(ctx, entry.Record)
		}
	}
	if record, ok := o.lost.next(began); ok {
		o.Hear(record)
	}
	o.probes.forget(began)
}
