package share

import (
	"maps"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

// shareable reports whether b is this host's own firm word. Soft, imported and relayed bans are not.
func shareable(now time.Time, b *bans.Ban) bool {
	return (b.Origin == bans.Auto || b.Origin == bans.Manual) && !b.Soft && b.Running(now)
}

func wallClock(now, t time.Time) time.Time { return bans.Rebase(now, t).UTC().Round(time.Millisecond) }

// ownValue returns what one of our keys should hold, or nil if it should not exist.
func (r *Replica) ownValue(now time.Time, k key) []byte {
	if k.kind == unbanKind {
		r.mu.Lock()
		defer r.mu.Unlock()
		if rec := r.records[k.prefix][k]; rec != nil && !rec.ended(now) {
			return rec.encode()
		}
		return nil
	}
	var longest *bans.Ban
	var latest time.Time
	for _, b := range r.table.At(k.prefix) {
		if k.kind != banKind || !shareable(now, &b) {
			continue
		}
		if longest == nil || b.Outlasts(longest) {
			longest = &b
		}
		if b.Since.After(latest) {
			latest = b.Since
		}
	}
	if longest == nil {
		return nil
	}
	return (&record{Since: wallClock(now, latest), Expires: wallClock(now, longest.Expires), Reason: longest.Reason}).encode()
}

// ownPrefixes lists every prefix about which we have something to say.
func (r *Replica) ownPrefixes(now time.Time) (prefixes []netip.Prefix) {
	for _, b := range r.table.All() {
		if shareable(now, &b) {
			prefixes = append(prefixes, b.Prefix)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for prefix, at := range r.records {
		if at[key{r.host, unbanKind, prefix}] != nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// Lift lifts the other hosts' present bans on these prefixes: everywhere, or
// only here. With onlyHost set, it lifts just that host's.
func (r *Replica) Lift(now time.Time, prefixes []netip.Prefix, onlyHost string, everywhere bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, prefix := range prefixes {
		own := key{r.host, revocationKind, prefix}
		if everywhere {
			own.kind = unbanKind
		}
		unban := &record{Lifts: map[string]time.Time{}}
		if old := r.records[prefix][own]; old != nil {
			unban.Expires = old.Expires
			maps.Copy(unban.Lifts, old.Lifts)
		}
		for k, rec := range r.records[prefix] {
			if k.kind != banKind || onlyHost != "" && k.host != onlyHost {
				continue
			}
			unban.Lifts[k.host] = rec.Since
			until := now.Add(longestUnban).UTC()
			if rec.ended(until) {
				until = rec.Expires
			}
			if until.After(unban.Expires) {
				unban.Expires = until
			}
		}
		if len(unban.Lifts) > 0 {
			r.set(own, unban)
		}
		r.settle(now, prefix)
	}
}

// PrefixesOf lists the prefixes that a host has banned.
func (r *Replica) PrefixesOf(host string) (prefixes []netip.Prefix) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for prefix, at := range r.records {
		if at[key{host, banKind, prefix}] != nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}
