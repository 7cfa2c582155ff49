package enforcer

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/share"
	"github.com/hv-edge/hv-edge/edge/internal/store"
)

// sharing ties the replica to the bucket and the store.
type sharing struct {
	config   share.Config
	replica  *share.Replica
	changes  *bans.Feed
	store    *store.Store
	problems *events.Problems

	restart   chan struct{}
	connected atomic.Bool
	saving    sync.Mutex
	// These two are report's alone.
	failingSince, reported time.Time
}

func (e *Enforcer) openSharing(now time.Time) error {
	stored := e.storedShares
	if e.storedShares = nil; len(e.Share.Servers) == 0 {
		return nil
	}
	if err := e.Share.Check(); err != nil {
		return err
	}
	changes := e.Table.Follow()
	replica, err := share.NewReplica(now, e.Share.Host, e.Share.Caps, e.Limits.Host().RemoteBans, e.Table, e.Pardon, stored)
	if err != nil {
		return err
	}
	e.sharing = &sharing{config: e.Share, replica: replica, changes: changes, store: e.store, problems: e.Problems, restart: make(chan struct{}, 1)}
	return nil
}

func (s *sharing) run(ctx context.Context, connect share.Connector) {
	share.Run(ctx, s.config, connect, s.replica, s.changes, s.restart, func(err error) { s.report(time.Now(), err) })
}

// tick is due each second.
func (s *sharing) tick(now time.Time) {
	s.replica.Retry(now)
	s.problems.Set("share name", s.replica.CheckName(now))
	_ = s.save() // A failure shows in status, and is retried.
}

// report keeps the cause of an outage current. Attempts can differ in no more than a
// port or in which server came last, so a long outage changes its wording only now and then.
func (s *sharing) report(now time.Time, err error) {
	const promptFor, thenEvery = 10 * time.Second, time.Minute
	if s.connected.Store(err == nil); err == nil {
		s.problems.Set("share", nil)
		return
	}
	if !s.problems.Has("share") {
		s.failingSince = now
	}
	if now.Sub(s.failingSince) < promptFor || now.Sub(s.reported) >= thenEvery {
		s.reported = now
		s.problems.Set("share", fmt.Errorf("not sharing bans, and carrying on alone: NATS: %s", strings.TrimPrefix(err.Error(), "nats: ")))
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
	s.problems.Set("shared store", err)
	return err
}

// ShareStatus returns nil unless bans are shared.
func (e *Enforcer) ShareStatus() *control.Share {
	s := e.sharing
	if s == nil {
		return nil
	}
	waiting, refused, why := s.replica.Usage()
	return &control.Share{Host: s.config.Host, Bucket: s.config.Bucket, Connected: s.connected.Load(), Waiting: waiting, Refused: refused, LastRefusal: why}
}

// ShareUnban keeps the remote bans that an unban has lifted from coming back. It
// lifts them on every host, unless the request singles out a host, an origin or a reason.
// It returns the bans that it lifted on prefixes where the table showed none.
func (e *Enforcer) ShareUnban(now time.Time, lifted []bans.Ban, req control.UnbanRequest) (unseen []bans.Ban, err error) {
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
	return unseen, errors.Join(e.sharing.save(), e.Commit(prefixes))
}

// sharedTargets returns the prefixes that an unban applies to. The table is no
// guide to those: it lacks the bans that wait their turn, and shows one host's for each prefix.
func (e *Enforcer) sharedTargets(req control.UnbanRequest) (prefixes []netip.Prefix) {
	for _, named := range req.Prefixes {
		named = cidr.Masked(named)
		prefixes = append(prefixes, named)
		if source := e.Guard.Source(named.Addr()); source != named && cidr.Covers(source, named) {
			prefixes = append(prefixes, source)
		}
	}
	if len(req.Prefixes) > 0 && !req.Within.IsValid() {
		return prefixes
	}
	return append(prefixes, slices.DeleteFunc(e.sharing.replica.PrefixesOf(req.Host), func(p netip.Prefix) bool {
		return req.Within.IsValid() && !cidr.Covers(cidr.Masked(req.Within), p)
	})...)
}
