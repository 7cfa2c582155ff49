package enforcer

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
	"github.com/hv-edge/hv-edge/kernel"
)

var loopbackPrefixes = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}

// allowSources holds what the allow list is made from, beside the catalog.
type allowSources struct {
	mu     sync.Mutex
	manual map[netip.Prefix]bans.AllowEntry
	host   []kernel.HostAddress
}

// publishAllowed needs the lock of the sources.
func (e *Enforcer) publishAllowed() {
	entries := slices.Collect(maps.Values(e.allow.manual))
	kinds := map[lists.Kind]bans.AllowKind{lists.Allow: bans.AllowListed, lists.Proxies: bans.AllowProxy}
	for _, list := range e.Catalog.Lists() {
		if list.Kind == lists.Block {
			continue
		}
		from := "list " + list.Name
		if list.Inline() {
			from = "config"
		}
		for prefix, expires := range list.Set.All() {
			entries = append(entries, bans.AllowEntry{Prefix: prefix, Kind: kinds[list.Kind], From: from, Expires: expires})
		}
	}
	if e.Limits.Host().ExemptLoopback {
		for _, prefix := range loopbackPrefixes {
			entries = append(entries, bans.AllowEntry{Prefix: prefix, Kind: bans.AllowLoopback, From: "lo"})
		}
	}
	for _, h := range e.allow.host {
		entry := bans.AllowEntry{Prefix: cidr.Single(cidr.Canonical(h.Addr)), Kind: bans.AllowHost, From: h.Interface}
		if h.Gateway {
			entry.Kind = bans.AllowGateway
		}
		if !h.Addr.IsLoopback() {
			entries = append(entries, entry)
		}
	}
	e.Allowed.Set(entries)
}

func (e *Enforcer) refreshHost() {
	host, err := kernel.HostAddresses()
	e.Problems.Set("host addresses", err)
	e.allow.mu.Lock()
	changed := err == nil && !slices.Equal(host, e.allow.host)
	if changed {
		e.allow.host = host
		e.publishAllowed()
	}
	e.allow.mu.Unlock()
	if changed {
		_ = e.syncAllowed() // The firewall shows a failure in its status, and retries.
	}
}

// Allow stores the entries, then puts them in force. An earlier entry that lasts
// longer is kept instead, and is what it returns.
func (e *Enforcer) Allow(now time.Time, entries []bans.AllowEntry) ([]bans.AllowEntry, error) {
	e.allow.mu.Lock()
	defer e.allow.mu.Unlock()
	next := maps.Clone(e.allow.manual)
	for i, entry := range entries {
		if old, ok := next[entry.Prefix]; ok && !entry.Expires.IsZero() && old.Running(entry.Expires) {
			entries[i] = old
		}
		next[entry.Prefix] = entries[i]
	}
	var ended []netip.Prefix
	for prefix, entry := range next {
		if !entry.Running(now) {
			ended = append(ended, prefix)
			delete(next, prefix)
		}
	}
	if len(next) > e.Limits.Host().ListEntries {
		return nil, lists.Refusef("the allow list would have more than %d entries (host.list_entries)", e.Limits.Host().ListEntries)
	}
	if err := e.store.SaveAllowed(now, entries, ended); err != nil {
		return nil, fmt.Errorf("save the allow list: %w", err)
	}
	e.allow.manual = next
	e.publishAllowed()
	return entries, kernelFailure(e.syncAllowed())
}

// Disallow removes all of the entries or none, and returns them.
func (e *Enforcer) Disallow(now time.Time, prefixes []netip.Prefix) (removed []bans.AllowEntry, err error) {
	e.allow.mu.Lock()
	defer e.allow.mu.Unlock()
	for _, prefix := range prefixes {
		entry, ok := e.allow.manual[prefix]
		if !ok {
			if other := e.Allowed.Match(now, prefix); other.Kind != bans.NotAllowed {
				return nil, lists.Refusef("%s was not added by hand: it is %s", cidr.Text(prefix), other.Describe())
			}
			return nil, lists.Refusef("%s is not on the allow list", cidr.Text(prefix))
		}
		removed = append(removed, entry)
	}
	if err := e.store.SaveAllowed(now, nil, prefixes); err != nil {
		return nil, fmt.Errorf("save the allow list: %w", err)
	}
	for _, prefix := range prefixes {
		delete(e.allow.manual, prefix)
	}
	e.publishAllowed()
	return removed, kernelFailure(e.syncAllowed())
}
