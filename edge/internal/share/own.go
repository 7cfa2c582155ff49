package share

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

// shareable reports whether b was made here and may be shared. Soft, imported and relayed bans are not.
func shareable(now time.Time, b *bans.Ban) bool {
	return (b.Origin == bans.Auto || b.Origin == bans.Manual) && !b.Soft && b.Running(now)
}

func wallClock(now, t time.Time) time.Time { return bans.Rebase(now, t).UTC().Round(time.Millisecond) }

// startOf names a ban, so it is the date read when the ban began, whatever the clock has done since.
func startOf(b *bans.Ban) time.Time { return b.Since.UTC().Round(time.Millisecond) }

// fitted encodes an unban with as many of its hosts as a value holds, since the bucket would refuse a longer one at every try.
func fitted(unban record) []byte {
	unban.Lifts = maps.Clone(unban.Lifts)
	text := unban.encode()
	for hosts := slices.Sorted(maps.Keys(unban.Lifts)); len(text) > maxRecordBytes; hosts = hosts[1:] {
		delete(unban.Lifts, hosts[0])
		text = unban.encode()
	}
	return text
}

// ownValue returns what one of our keys should hold, or nil if it should not exist.
func (r *Replica) ownValue(now time.Time, k key) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	if k.kind == unbanKind {
		if rec := r.records[k.prefix][k]; rec != nil && !rec.ended(now) {
			return fitted(*rec)
		}
		return nil
	}
	var longest *bans.Ban
	var latest time.Time
	for _, b := range r.table.At(k.prefix) {
		if k.kind != banKind || !shareable(now, &b) || r.observing && b.Origin == bans.Auto {
			continue
		}
		if longest == nil || b.Outlasts(longest) {
			longest = &b
		}
		if since := startOf(&b); since.After(latest) {
			latest = since
		}
	}
	if longest == nil {
		return nil
	}
	return (&record{Since: latest, Expires: wallClock(now, longest.Expires), Reason: longest.Reason}).encode()
}

// SetObserving withholds this host's automatic bans, or shares them again. It returns the prefixes to publish afresh.
func (r *Replica) SetObserving(now time.Time, observing bool) []netip.Prefix {
	r.mu.Lock()
	was := r.observing
	r.observing = observing
	r.mu.Unlock()
	if was == observing {
		return nil
	}
	return r.ownPrefixes(now)
}

// ownPrefixes lists every prefix for which we have a record to publish.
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
// only here. With onlyHost set, it lifts just that host's. It returns those that were still standing.
func (r *Replica) Lift(now time.Time, prefixes []netip.Prefix, onlyHost string, everywhere bool) (lifted []bans.Ban) {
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
			if !rec.ended(now) && !unban.lifts(k.host, rec.Since) {
				lifted = append(lifted, bans.Ban{Prefix: prefix, Origin: bans.Remote, Host: k.host, Reason: rec.Reason, Since: rec.Since, Expires: rec.Expires})
			}
			unban.Lifts[k.host] = rec.Since
			if until := rec.endBy(now.Add(longestUnban).UTC()); until.After(unban.Expires) {
				unban.Expires = until
			}
		}
		if len(unban.Lifts) > 0 {
			r.set(own, unban)
		}
		r.settle(now, prefix)
	}
	return lifted
}

// PrefixesOf lists the prefixes that a host has banned, or with "" that any has.
// The table may lack them: a ban can be waiting, revoked, past our cap or behind a longer one.
func (r *Replica) PrefixesOf(host string) (prefixes []netip.Prefix) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for prefix, at := range r.records {
		for k := range at {
			if k.kind == banKind && (host == "" || k.host == host) {
				prefixes = append(prefixes, prefix)
				break
			}
		}
	}
	return prefixes
}
