package kernel

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// sweepInterval limits how often the whole table is searched for expired bans.
const sweepInterval = 500 * time.Millisecond

// table is the state that every layer should hold.
type table struct {
	scope    Scope
	allowed  []Entry
	capacity int
	// bans are in the kernel; waiting ones found no room. Neither outgrows capacity.
	bans, waiting map[netip.Prefix]time.Time
	// list has listed entries. While it is being written, previous is the list that it replaces.
	list, previous           List
	listed, previouslyListed int
	// No ban expires before firstExpiry. It is zero when none expires.
	firstExpiry, swept time.Time
}

// change is what the layers must be told.
type change struct {
	put    []Entry
	remove []netip.Prefix
	// fresh means that no layer holds any of put.
	fresh bool
}

func newTable(scope Scope, capacity int) *table {
	return &table{
		scope:    Scope{WholeHost: scope.WholeHost, Ports: distinct(scope.Ports), KeepOpen: distinct(scope.KeepOpen)},
		capacity: capacity,
		list:     emptyList{},
		previous: emptyList{},
		bans:     map[netip.Prefix]time.Time{},
		waiting:  map[netip.Prefix]time.Time{},
	}
}

// size is at least the number of entries that a layer should hold.
func (t *table) size() int { return len(t.bans) + t.listed + t.previouslyListed }

func distinct(ports []uint16) []uint16 { return slices.Compact(slices.Sorted(slices.Values(ports))) }

// update removes, then puts, and counts the bans that found no room.
// Every prefix must be valid.
func (t *table) update(put []Entry, remove []netip.Prefix, now time.Time) (c change, refused int) {
	if len(t.bans)+len(put) > t.capacity {
		t.sweep(now)
	}
	touched := make(map[netip.Prefix]struct{}, len(put)+len(remove))
	drop := func(prefix netip.Prefix) {
		delete(t.bans, prefix)
		delete(t.waiting, prefix)
		touched[prefix] = struct{}{}
	}
	for _, prefix := range remove {
		drop(canonical(prefix))
	}
	for _, e := range put {
		prefix := canonical(e.Prefix)
		if expired(e.Expires, now) {
			drop(prefix)
			continue
		}
		t.noteExpiry(e.Expires)
		if t.store(t.bans, prefix, e.Expires) {
			delete(t.waiting, prefix)
			touched[prefix] = struct{}{}
		} else {
			t.store(t.waiting, prefix, e.Expires)
			refused++
		}
	}
	for prefix := range touched {
		t.include(&c, prefix, now)
	}
	return c, refused
}

func (t *table) store(m map[netip.Prefix]time.Time, prefix netip.Prefix, expires time.Time) bool {
	if _, known := m[prefix]; !known && len(m) >= t.capacity {
		return false
	}
	m[prefix] = expires
	return true
}

func (t *table) noteExpiry(expires time.Time) {
	if outlasts(t.firstExpiry, expires) {
		t.firstExpiry = expires
	}
}

// sweep forgets expired bans, which the layers drop by themselves.
func (t *table) sweep(now time.Time) {
	if !expired(t.firstExpiry, now) || now.Sub(t.swept) < sweepInterval {
		return
	}
	t.firstExpiry, t.swept = time.Time{}, now
	for _, m := range []map[netip.Prefix]time.Time{t.bans, t.waiting} {
		maps.DeleteFunc(m, func(_ netip.Prefix, expires time.Time) bool {
			if expired(expires, now) {
				return true
			}
			t.noteExpiry(expires)
			return false
		})
	}
}

// admitWaiting moves waiting bans into whatever room there is.
func (t *table) admitWaiting() (c change) {
	for prefix, expires := range t.waiting {
		if !t.store(t.bans, prefix, expires) {
			break
		}
		delete(t.waiting, prefix)
		t.include(&c, prefix, time.Now())
	}
	return c
}

// setAllowed replaces the allow list. Of two entries for a prefix, the longer-lived counts.
func (t *table) setAllowed(entries []Entry) {
	longest := make(map[netip.Prefix]time.Time, len(entries))
	for _, e := range entries {
		prefix := canonical(e.Prefix)
		if other, ok := longest[prefix]; !ok || outlasts(e.Expires, other) {
			longest[prefix] = e.Expires
		}
	}
	t.allowed = make([]Entry, 0, len(longest))
	for prefix, expires := range longest {
		t.allowed = append(t.allowed, Entry{Prefix: prefix, Expires: expires})
	}
}

func (t *table) runningAllowed(now time.Time) []Entry {
	return slices.DeleteFunc(slices.Clone(t.allowed), func(e Entry) bool { return expired(e.Expires, now) })
}

func expired(expires, now time.Time) bool {
	return !expires.IsZero() && !expires.After(now)
}

// outlasts reports whether expiry a comes after expiry b.
func outlasts(a, b time.Time) bool {
	return !b.IsZero() && (a.IsZero() || a.After(b))
}

// canonical masks a prefix, and turns an IPv4-mapped one into the IPv4 that packets carry.
func canonical(prefix netip.Prefix) netip.Prefix {
	const mappedBits = 96
	prefix = prefix.Masked()
	if prefix.Addr().Is4In6() {
		return netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix
}

func validate(entries []Entry, prefixes ...netip.Prefix) error {
	for i, e := range entries {
		if !e.Prefix.IsValid() {
			return fmt.Errorf("entry %d of %d has no valid prefix", i+1, len(entries))
		}
	}
	for i, prefix := range prefixes {
		if !prefix.IsValid() {
			return fmt.Errorf("prefix %d of %d is not valid", i+1, len(prefixes))
		}
	}
	return nil
}

// expiry returns the latest that a ban or a list gives exactly this prefix.
func (t *table) expiry(prefix netip.Prefix, now time.Time) (latest time.Time, found bool) {
	latest, found = t.bans[prefix]
	for _, list := range [...]List{t.list, t.previous} {
		if expires, ok := list.Expiry(prefix); ok && !expired(expires, now) && (!found || outlasts(expires, latest)) {
			latest, found = expires, true
		}
	}
	return latest, found
}

// include adds to c what the layers should hold for prefix.
func (t *table) include(c *change, prefix netip.Prefix, now time.Time) {
	if expires, ok := t.expiry(prefix, now); ok {
		c.put = append(c.put, Entry{Prefix: prefix, Expires: expires})
	} else {
		c.remove = append(c.remove, prefix)
	}
}

// dropped returns everything that a layer should hold, each prefix once.
func (t *table) dropped(now time.Time) []Entry {
	entries := make([]Entry, 0, len(t.bans)+t.listed)
	add := func(prefix netip.Prefix) {
		if expires, ok := t.expiry(prefix, now); ok && !expired(expires, now) {
			entries = append(entries, Entry{Prefix: prefix, Expires: expires})
		}
	}
	for prefix := range t.bans {
		add(prefix)
	}
	for prefix := range t.list.All() {
		if _, banned := t.bans[prefix]; !banned {
			add(prefix)
		}
	}
	for prefix := range t.previous.All() {
		_, banned := t.bans[prefix]
		if _, stays := t.list.Expiry(prefix); !banned && !stays {
			add(prefix)
		}
	}
	return entries
}
