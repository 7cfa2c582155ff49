package edge

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/share"
	"github.com/hv-edge/hv-edge/edge/internal/store"
)

// Share says where bans are shared with other hosts, and what their word counts for.
type Share = share.Config

// ParseShareServer reads a NATS server's address, which must use TLS unless it is on loopback.
func ParseShareServer(text string) (*url.URL, error) { return share.ParseServer(text) }

// sharing ties the replica to the bucket and the store.
type sharing struct {
	config   Share
	replica  *share.Replica
	changes  *bans.Feed
	store    *store.Store
	problems *problems

	restart   chan struct{}
	connected atomic.Bool
	saving    sync.Mutex
	// These two are report's alone.
	failingSince, reported time.Time
}

// openSharing returns nil if sharing is off.
func (e *Edge) openSharing(now time.Time, db *store.Store, stored map[string][]byte) (_ *sharing, err error) {
	config := e.config.Share
	if len(config.Servers) == 0 {
		return nil, nil
	}
	if err := config.Check(); err != nil {
		return nil, err
	}
	s := &sharing{config: config, changes: e.table.Follow(), store: db, problems: e.problems, restart: make(chan struct{}, 1)}
	s.replica, err = share.NewReplica(now, config.Host, config.Caps, e.config.Host.RemoteBans, e.table, e.guard.Pardon, stored)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *sharing) run(ctx context.Context, sweepEvery time.Duration) {
	var tasks sync.WaitGroup
	tasks.Go(func() { every(ctx, sweepEvery, s.replica.Sweep) })
	tasks.Go(func() {
		every(ctx, time.Second, func(now time.Time) {
			s.replica.Retry(now)
			s.problems.set("share name", s.replica.CheckName(now))
			_ = s.save() // A failure shows in status, and is retried.
		})
	})
	share.Run(ctx, s.config, s.replica, s.changes, s.restart, func(err error) { s.report(time.Now(), err) })
	tasks.Wait()
}

// report keeps the cause of an outage current. Attempts can differ in no more than a
// port or in which server came last, so a long outage changes its wording only now and then.
func (s *sharing) report(now time.Time, err error) {
	const promptFor, thenEvery = 10 * time.Second, time.Minute
	if s.connected.Store(err == nil); err == nil {
		s.problems.set("share", nil)
		return
	}
	if !s.problems.has("share") {
		s.failingSince = now
	}
	if now.Sub(s.failingSince) < promptFor || now.Sub(s.reported) >= thenEvery {
		s.reported = now
		s.problems.set("share", fmt.Errorf("not sharing bans, and carrying on alone: NATS: %s", strings.TrimPrefix(err.Error(), "nats: ")))
	}
}

// setObserving keeps a host that drops no one from having the others drop for it.
func (s *sharing) setObserving(observing bool) {
	if s != nil {
		s.changes.Add(s.replica.SetObserving(time.Now(), observing)...)
	}
}

func (s *sharing) setCaps(caps share.Caps) {
	s.replica.SetCaps(time.Now(), caps)
	// What the old caps refused was never kept, so the bucket is read again.
	select {
	case s.restart <- struct{}{}:
	default:
	}
}

func (s *sharing) save() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	changes, failed := s.replica.Unsaved()
	err := s.store.SaveShared(time.Now(), changes)
	if err != nil {
		failed()
		err = fmt.Errorf("shared bans and unbans are in force but not saved: %w", err)
	}
	s.problems.set("shared store", err)
	return err
}

func (s *sharing) status() *control.Share {
	if s == nil {
		return nil
	}
	waiting, refused, why := s.replica.Usage()
	return &control.Share{Host: s.config.Host, Bucket: s.config.Bucket, Connected: s.connected.Load(), Waiting: waiting, Refused: refused, LastRefusal: why}
}

// shareUnban keeps the remote bans that an unban has lifted from coming back. It
// lifts them on every host, unless the request singles out a host, an origin or a reason.
// It returns the bans that it lifted on prefixes where the table showed none.
func (e *Edge) shareUnban(now time.Time, lifted []bans.Ban, req control.UnbanRequest) (unseen []bans.Ban, err error) {
	if e.sharing == nil {
		return nil, nil
	}
	var prefixes []netip.Prefix
	seen := map[netip.Prefix]bool{}
	for _, b := range lifted {
		seen[b.Prefix] = seen[b.Prefix] || b.Running(now)
		if b.Origin == bans.Remote {
			prefixes = append(prefixes, b.Prefix)
		}
	}
	if req.Reason == "" && (req.Origin == "" || req.Origin == bans.Remote.String()) {
		prefixes = append(prefixes, e.sharedTargets(req)...)
	}
	unseen = e.sharing.replica.Lift(now, prefixes, req.Host, req.Host == "" && req.Origin == "" && req.Reason == "")
	e.sharing.changes.Add(prefixes...)
	unseen = slices.DeleteFunc(unseen, func(b bans.Ban) bool { return seen[b.Prefix] })
	return unseen, errors.Join(e.sharing.save(), e.commit(prefixes))
}

// sharedTargets returns the prefixes that an unban is aimed at. The table is no
// guide to those: it lacks the bans that wait their turn, and shows one host's for each prefix.
func (e *Edge) sharedTargets(req control.UnbanRequest) (prefixes []netip.Prefix) {
	for _, named := range req.Prefixes {
		named = address.Masked(named)
		prefixes = append(prefixes, named)
		if source := e.guard.Source(named.Addr()); source != named && address.Covers(source, named) {
			prefixes = append(prefixes, source)
		}
	}
	if len(req.Prefixes) > 0 && !req.Within.IsValid() {
		return prefixes
	}
	return append(prefixes, slices.DeleteFunc(e.sharing.replica.PrefixesOf(req.Host), func(p netip.Prefix) bool {
		return req.Within.IsValid() && !address.Covers(address.Masked(req.Within), p)
	})...)
}
