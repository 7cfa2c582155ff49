package edge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/allow"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/listfile"
	"github.com/hv-edge/hv-edge/edge/internal/store"
	"github.com/hv-edge/hv-edge/kernel"
)

const pollFilesEvery = 500 * time.Millisecond

var loopbackPrefixes = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}

// Lists are the address lists of a configuration.
type Lists struct{ Allow, Block, TrustedProxies List }

// List is a set of prefixes, given directly or in a file that is followed as it changes.
type List struct {
	Prefixes []netip.Prefix
	File     string
}

// lists derives who is spared, and the block list's bans, from the
// configuration, its files, the operator's commands and the host's addresses.
type lists struct {
	spared   allow.List
	limits   *limits.Live
	table    *bans.Table
	store    *store.Store
	problems *problems

	mu sync.Mutex
	configured
	manual map[netip.Prefix]allow.Entry
	host   []kernel.HostAddress
}

type configured struct{ allow, block, proxies listSource }

func readLists(config *Config) (c configured, err error) {
	most := config.Host.ListEntries
	err = errors.Join(c.allow.open(config.Lists.Allow, most), c.block.open(config.Lists.Block, most), c.proxies.open(config.Lists.TrustedProxies, most))
	return c, err
}

// prepare reads a configuration's lists, and returns the step that puts them in force.
func (l *lists) prepare(config *Config) (apply func(now time.Time), err error) {
	next, err := readLists(config)
	return func(now time.Time) {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, old := range []*listfile.File{l.allow.file, l.block.file, l.proxies.file} {
			if old != nil {
				l.problems.set(old.Path, nil)
			}
		}
		l.configured = next
		l.publishSpared()
		l.publishBlocked(now)
	}, err
}

type listSource struct {
	inline []netip.Prefix
	file   *listfile.File
}

func (s *listSource) open(list List, maxEntries int) (err error) {
	if len(list.Prefixes) > maxEntries {
		return fmt.Errorf("a list has %d entries, more than %d (host.list_entries)", len(list.Prefixes), maxEntries)
	}
	if s.inline = list.Prefixes; list.File != "" {
		s.file, err = listfile.Open(list.File, maxEntries-len(list.Prefixes))
	}
	return err
}

// all yields each prefix with the place that it comes from.
func (s *listSource) all(yield func(netip.Prefix, string) bool) {
	for _, prefix := range s.inline {
		if !yield(address.Masked(prefix), "config") {
			return
		}
	}
	if s.file != nil {
		for _, prefix := range s.file.Prefixes {
			if !yield(prefix, s.file.Path) {
				return
			}
		}
	}
}

func (e *Edge) openLists(now time.Time, db *store.Store, manual []allow.Entry) (*lists, error) {
	l := &lists{limits: e.limits, table: e.table, store: db, problems: e.problems, manual: map[netip.Prefix]allow.Entry{}}
	apply, err := l.prepare(&e.config)
	if err != nil {
		return nil, err
	}
	for _, e := range manual {
		l.manual[e.Prefix] = e
	}
	if l.host, err = kernel.HostAddresses(); err != nil {
		return nil, err
	}
	apply(now)
	return l, nil
}

func (l *lists) publishSpared() {
	entries := slices.Collect(maps.Values(l.manual))
	for prefix, from := range l.allow.all {
		entries = append(entries, allow.Entry{Prefix: prefix, Kind: allow.Allowed, From: from})
	}
	for prefix, from := range l.proxies.all {
		entries = append(entries, allow.Entry{Prefix: prefix, Kind: allow.Proxy, From: from})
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

func (l *lists) publishBlocked(now time.Time) {
	var blocked []bans.Ban
	reasons := map[string]string{}
	for prefix, from := range l.block.all {
		if reasons[from] == "" {
			reasons[from] = bans.CleanReason("block list: " + from)
		}
		blocked = append(blocked, bans.Ban{Prefix: prefix, Reason: reasons[from], Since: now})
	}
	l.table.Replace(bans.List, blocked)
}

// follow tracks the files and the host's addresses until ctx ends, and calls
// apply after each change to who is spared.
func (l *lists) follow(ctx context.Context, apply func() error) {
	applyIf := func(changed bool) {
		if changed {
			_ = apply() // The firewall shows a failure in its status, and retries.
		}
	}
	var watcher sync.WaitGroup
	watcher.Go(func() { kernel.WatchHost(ctx, func() { applyIf(l.refreshHost()) }) })
	every(ctx, pollFilesEvery, func(now time.Time) { applyIf(l.pollFiles(now)) })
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

func (l *lists) pollFiles(now time.Time) (sparedChanged bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	allowChanged, proxiesChanged := l.poll(l.allow.file), l.poll(l.proxies.file)
	if sparedChanged = allowChanged || proxiesChanged; sparedChanged {
		l.publishSpared()
	}
	if l.poll(l.block.file) {
		l.publishBlocked(now)
	}
	return sparedChanged
}

func (l *lists) poll(f *listfile.File) (replaced bool) {
	if f == nil {
		return false
	}
	replaced = f.Poll()
	var problem error
	if f.Err != nil {
		problem = fmt.Errorf("%w; its last good copy stays in force", f.Err)
	}
	l.problems.set(f.Path, problem)
	return replaced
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
