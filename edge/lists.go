package edge

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/allow"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/catalog"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/store"
	"github.com/hv-edge/hv-edge/kernel"
)

var loopbackPrefixes = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}

// lists derives who is spared, and the ban table's block lists, from the
// catalog, the operator's commands and the host's addresses.
type lists struct {
	spared   allow.List
	catalog  *catalog.Catalog
	limits   *limits.Live
	table    *bans.Table
	store    *store.Store
	problems *problems

	mu     sync.Mutex
	manual map[netip.Prefix]allow.Entry
	host   []kernel.HostAddress
}

func (e *Edge) openLists(now time.Time, db *store.Store, manual []allow.Entry) (_ *lists, err error) {
	l := &lists{limits: e.limits, table: e.table, store: db, problems: e.problems, manual: map[netip.Prefix]allow.Entry{}}
	l.catalog = catalog.New(catalog.Config{
		Dir: filepath.Join(e.config.StateDir, "lists"), MostBlocked: bans.MaxListed, MostSpared: e.config.Host.ListEntries,
		OnChange: e.enforceLists, OnProblem: e.problems.set, Logger: e.config.Logger,
	})
	if err := l.catalog.Open(now, e.config.Lists.wanted(now)); err != nil {
		return nil, err
	}
	for _, e := range manual {
		l.manual[e.Prefix] = e
	}
	if l.host, err = kernel.HostAddresses(); err != nil {
		return nil, err
	}
	l.publishSpared()
	l.publishBlocked()
	return l, nil
}

// prepare reads a configuration's lists, and returns the step that puts them in force.
func (l *lists) prepare(config *Config) (apply func(time.Time), err error) {
	now := time.Now()
	enforce, err := l.catalog.Prepare(now, config.Lists.wanted(now))
	return func(time.Time) { _ = enforce() }, err // The kernel's failure shows at its next write.
}

func (l *lists) respare() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.publishSpared()
}

// describeList names a list, and its source if it has one.
func describeList(l *catalog.List) string {
	if source := l.Source(); source != "" {
		return l.Name + ", " + source
	}
	return l.Name
}

func (l *lists) publishSpared() {
	entries := slices.Collect(maps.Values(l.manual))
	kinds := map[catalog.Kind]allow.Kind{catalog.Allow: allow.Allowed, catalog.Proxies: allow.Proxy}
	for _, list := range l.catalog.Lists() {
		if list.Kind == catalog.Block {
			continue
		}
		from := "list " + list.Name
		if list.Inline() {
			from = "config"
		}
		for prefix, expires := range list.Set.All() {
			entries = append(entries, allow.Entry{Prefix: prefix, Kind: kinds[list.Kind], From: from, Expires: expires})
		}
	}
	if l.limits.Host().ExemptLoopback {
		for _, prefix := range loopbackPrefixes {
			entries = append(entries, allow.Entry{Prefix: prefix, Kind: allow.Loopback, From: "lo"})
		}
	}
	for _, h := range l.host {
		e := allow.Entry{Prefix: address.Single(address.Canonical(h.Addr)), Kind: allow.Host, From: h.Interface}
		if h.Gateway {
			e.Kind = allow.Gateway
		}
		if !h.Addr.IsLoopback() {
			entries = append(entries, e)
		}
	}
	l.spared.Set(entries)
}

func (l *lists) publishBlocked() {
	var blocked []bans.BlockList
	for _, list := range l.catalog.Lists() {
		if list.Kind == catalog.Block {
			reason := bans.CleanReason("block list: " + describeList(list))
			blocked = append(blocked, bans.BlockList{Reason: reason, Since: list.Updated, Set: list.Set, Typed: list.Inline()})
		}
	}
	l.table.SetLists(blocked)
}

// follow tracks the lists' sources and the host's addresses until ctx ends, and
// calls apply after each change to those addresses.
func (l *lists) follow(ctx context.Context, apply func() error) {
	var watcher sync.WaitGroup
	watcher.Go(func() {
		kernel.WatchHost(ctx, func() {
			if l.refreshHost() {
				_ = apply() // The firewall shows a failure in its status, and retries.
			}
		})
	})
	l.catalog.Follow(ctx)
	watcher.Wait()
}

func (l *lists) refreshHost() (changed bool) {
	host, err := kernel.HostAddresses()
	l.problems.set("host addresses", err)
	l.mu.Lock()
	defer l.mu.Unlock()
	if changed = err == nil && !slices.Equal(host, l.host); changed {
		l.host = host
		l.publishSpared()
	}
	return changed
}

// addManual stores the entries, then spares them. An earlier entry that lasts
// longer is kept instead, and is what it returns.
func (l *lists) addManual(now time.Time, entries []allow.Entry) ([]allow.Entry, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := maps.Clone(l.manual)
	for i, e := range entries {
		if old, ok := next[e.Prefix]; ok && !e.Expires.IsZero() && old.Running(e.Expires) {
			entries[i] = old
		}
		next[e.Prefix] = entries[i]
	}
	var ended []netip.Prefix
	for prefix, e := range next {
		if !e.Running(now) {
			ended = append(ended, prefix)
			delete(next, prefix)
		}
	}
	if len(next) > l.limits.Host().ListEntries {
		return nil, refusef("the allow list would have more than %d entries (host.list_entries)", l.limits.Host().ListEntries)
	}
	if err := l.store.SaveAllowed(now, entries, ended); err != nil {
		return nil, fmt.Errorf("save the allow list: %w", err)
	}
	l.manual = next
	l.publishSpared()
	return entries, nil
}

// removeManual removes all of the entries or none, and returns them.
func (l *lists) removeManual(now time.Time, prefixes []netip.Prefix) (removed []allow.Entry, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, prefix := range prefixes {
		e, ok := l.manual[prefix]
		if !ok {
			if other := l.spared.Match(now, prefix); other.Kind != allow.None {
				return nil, refusef("%s was not added by hand: it is %s", address.Text(prefix), describeSpared(other))
			}
			return nil, refusef("%s is not on the allow list", address.Text(prefix))
		}
		removed = append(removed, e)
	}
	if err := l.store.SaveAllowed(now, nil, prefixes); err != nil {
		return nil, fmt.Errorf("save the allow list: %w", err)
	}
	for _, prefix := range prefixes {
		delete(l.manual, prefix)
	}
	l.publishSpared()
	return removed, nil
}

func describeSpared(e allow.Entry) string {
	return fmt.Sprintf("%s (%s, from %s)", e.Kind.Phrase(), address.Text(e.Prefix), e.From)
}
