package enforcer

import (
	"context"
	"errors"
	"net/netip"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
	"github.com/hv-edge/hv-edge/kernel"
)

func (e *Enforcer) openLists(now time.Time, allowed []bans.AllowEntry) (err error) {
	e.Catalog = lists.New(lists.Config{
		Dir: filepath.Join(e.StateDir, listsDir), MostBlocked: bans.MaxListed, MostAllowed: e.Limits.Host().ListEntries,
		OnChange: e.enforceLists, OnProblem: e.Problems.Set, Logger: e.Logger,
		Fetch: func(ctx context.Context, d lists.Download) lists.Fetched { return e.Workers.Fetch(ctx, d) },
	})
	if err := e.Catalog.Open(now, e.Lists); err != nil {
		return err
	}
	e.Lists = nil // The catalog replaces them as they change.
	e.allow.manual = map[netip.Prefix]bans.AllowEntry{}
	for _, entry := range allowed {
		e.allow.manual[entry.Prefix] = entry
	}
	if e.allow.host, err = kernel.HostAddresses(); err != nil {
		return err
	}
	e.publishAllowed()
	e.publishBlocked()
	return nil
}

// enforceLists puts the catalog in force: the allow list first, so that no one is dropped in between.
func (e *Enforcer) enforceLists() error {
	e.allow.mu.Lock()
	e.publishAllowed()
	e.allow.mu.Unlock()
	allowErr := e.syncAllowed()
	e.publishBlocked()
	e.Workers.Sync()
	// Without the mirror's lock, so that bans do not wait for a long list.
	blockErr := e.mirror.firewall.SetList(e.listed())
	e.releaseListGarbage(time.Now())
	return kernelFailure(errors.Join(allowErr, blockErr))
}

func (e *Enforcer) publishBlocked() {
	var blocked []bans.BlockList
	for _, list := range e.Catalog.Lists() {
		if list.Kind == lists.Block {
			reason := bans.CleanReason("block list: " + describeList(list))
			blocked = append(blocked, bans.BlockList{Reason: reason, Since: list.Updated, Set: list.Set, Typed: list.Inline()})
		}
	}
	e.Table.SetLists(blocked)
}

// describeList names a list, and its source if it has one.
func describeList(l *lists.List) string {
	if source := l.Source(); source != "" {
		return l.Name + ", " + source
	}
	return l.Name
}

// releaseListGarbage returns what reading a large list took, which an idle daemon would hold for minutes.
func (e *Enforcer) releaseListGarbage(now time.Time) {
	const large = 100_000
	if slices.ContainsFunc(e.Table.Lists(), func(l bans.BlockList) bool { return l.Set.Running(now) > large }) {
		debug.FreeOSMemory()
	}
}
