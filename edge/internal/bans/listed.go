package bans

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

// BlockList is the bans of origin List from one source. They stay in their
// compact set, outside the table's lock and its feeds, however many they are.
type BlockList struct {
	Reason string
	Since  time.Time
	Set    *cidr.Set
	// Typed means that the operator wrote each entry.
	Typed bool
}

func (l *BlockList) ban(prefix netip.Prefix, expires time.Time) Ban {
	return Ban{Prefix: prefix, Origin: List, Reason: l.Reason, Since: l.Since, Expires: expires}
}

// MaxListed is the most entries that the block lists hold together. It repeats kernel.MaxListed, which this package may not import.
const MaxListed = 4_000_000

// SetLists replaces the block lists atomically.
func (t *Table) SetLists(lists []BlockList) { t.lists.Store(&lists) }

// Lists returns the block lists, which the caller must not change.
func (t *Table) Lists() []BlockList { return *t.lists.Load() }

// Listed reports whether a block list covers the prefix. It takes no lock.
func (t *Table) Listed(now time.Time, prefix netip.Prefix) bool {
	for _, l := range t.Lists() {
		if _, _, found := l.Set.Match(now, prefix); found {
			return true
		}
	}
	return false
}

// ListsExactly reports whether the operator has listed this very address.
func (t *Table) ListsExactly(addr netip.Addr) bool {
	for _, l := range t.Lists() {
		if !l.Typed {
			continue
		}
		if _, found := l.Set.Expiry(cidr.Single(addr)); found {
			return true
		}
	}
	return false
}

// ListedOver returns each block list's closest running entry that covers the whole prefix.
func (t *Table) ListedOver(now time.Time, prefix netip.Prefix) (found []Ban) {
	for _, l := range t.Lists() {
		if match, expires, ok := l.Set.Match(now, prefix); ok {
			found = append(found, l.ban(match, expires))
		}
	}
	return found
}

// ListedWithin returns the running entries inside prefix, or all for the zero
// prefix. If there are more than most, it returns none and false.
func (t *Table) ListedWithin(now time.Time, prefix netip.Prefix, most int) (found []Ban, ok bool) {
	for _, l := range t.Lists() {
		entries := l.Set.All()
		if prefix.IsValid() {
			entries = l.Set.Within(prefix)
		}
		for inner, expires := range entries {
			if b := l.ban(inner, expires); b.Running(now) {
				found = append(found, b)
			}
			if len(found) > most {
				return nil, false
			}
		}
	}
	return found, true
}

func (t *Table) listFill(now time.Time) (running, held, quota int) {
	for _, l := range t.Lists() {
		running, held = running+l.Set.Running(now), held+l.Set.Len()
	}
	return running, held, MaxListed
}
