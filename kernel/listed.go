package kernel

import (
	"fmt"
	"iter"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/kernel/internal/mirror"
)

// MaxListed is the most entries that a [List] may have.
const MaxListed = 4_000_000

const (
	// listRoom lets an old list and its successor be in the kernel together.
	listRoom = 2 * MaxListed
	// listPiece is how many entries are written at a time, and so what a ban can wait for.
	listPiece = 250
	lingering = time.Second
)

// List is an unchanging set of masked prefixes to drop beside the bans. It has
// room of its own, and the Firewall keeps no copy. The zero expiry means never.
type List interface {
	// All yields each prefix once.
	All() iter.Seq2[netip.Prefix, time.Time]
	// Expiry looks up exactly this prefix.
	Expiry(netip.Prefix) (expires time.Time, found bool)
}

type emptyList struct{}

func (emptyList) All() iter.Seq2[netip.Prefix, time.Time] {
	return func(func(netip.Prefix, time.Time) bool) {}
}
func (emptyList) Expiry(netip.Prefix) (time.Time, bool) { return time.Time{}, false }

func measure(list List) (size, hosts4 int, err error) {
	for prefix := range list.All() {
		if !prefix.IsValid() || prefix != canonical(prefix) {
			return 0, 0, fmt.Errorf("the listed prefix %q is not masked, or is IPv4 written as IPv6", prefix)
		}
		if size++; size > MaxListed {
			return 0, 0, fmt.Errorf("kernel %w: more than %d listed prefixes", mirror.ErrFull, MaxListed)
		}
		if prefix.Addr().Is4() && prefix.IsSingleIP() {
			hosts4++
		}
	}
	return size, hosts4, nil
}

// SetList replaces the list. It writes only the difference, additions first, in
// small pieces between which other calls take their turn. After a failed write
// the change still stands, and [Firewall.Run] retries it.
func (f *Firewall) SetList(next List) error {
	size, _, err := measure(next)
	if err != nil {
		return err
	}
	f.listing.Lock()
	defer f.listing.Unlock()
	var old List
	err = f.modify(func() error {
		old = f.table.list
		f.table.list, f.table.leaving, f.table.listed = next, old, size
		return nil
	})
	if old == nil {
		return err
	}
	// A failure stays with its layer until a repair, so the last write reports any that is left.
	f.rewrite(next, true, func(prefix netip.Prefix, expires time.Time) bool {
		before, found := old.Expiry(prefix)
		return !found || outlasts(expires, before)
	})
	_ = f.modify(func() error { f.table.leaving = emptyList{}; return nil })
	f.rewrite(old, false, func(prefix netip.Prefix, expires time.Time) bool {
		after, found := next.Expiry(prefix)
		return !found || outlasts(expires, after)
	})
	return f.modify(func() error { return f.write(change{}.apply) })
}

// rewrite tells the layers what the table now says of the list's changed prefixes.
func (f *Firewall) rewrite(list List, adding bool, changed func(netip.Prefix, time.Time) bool) {
	piece := make([]netip.Prefix, 0, listPiece)
	flush := func() {
		_ = f.modify(func() error {
			now := time.Now()
			// A ban that has just been swept may linger in a layer.
			c := change{fresh: adding && now.Sub(f.table.swept) > lingering}
			for _, prefix := range piece {
				_, banned := f.table.bans[prefix]
				_, listed := f.table.leaving.Expiry(prefix)
				c.fresh = c.fresh && !banned && !listed
				f.table.include(&c, prefix, now)
			}
			return f.write(c.apply)
		})
		piece = piece[:0]
	}
	for prefix, expires := range list.All() {
		if !changed(prefix, expires) {
			continue
		}
		if piece = append(piece, prefix); len(piece) == listPiece {
			flush()
		}
	}
	flush()
}

// expiry returns the latest that a ban or a list gives exactly this prefix.
func (t *table) expiry(prefix netip.Prefix, now time.Time) (latest time.Time, found bool) {
	latest, found = t.bans[prefix]
	for _, list := range [...]List{t.list, t.leaving} {
		if expires, ok := list.Expiry(prefix); ok && !expired(expires, now) && (!found || outlasts(expires, latest)) {
			latest, found = expires, true
		}
	}
	return latest, found
}

// include adds to c what the layers should hold for prefix.
func (t *table) include(c *change, prefix netip.Prefix, now time.Time) {
	if expires, ok := t.expiry(prefix, now); ok {
		c.put = append(c.put, mirror.Entry{Prefix: prefix, Expires: expires})
	} else {
		c.remove = append(c.remove, prefix)
	}
}

// dropped returns everything that a layer should hold, each prefix once.
func (t *table) dropped(now time.Time) []mirror.Entry {
	entries := make([]mirror.Entry, 0, len(t.bans)+t.listed)
	add := func(prefix netip.Prefix) {
		if expires, ok := t.expiry(prefix, now); ok && !expired(expires, now) {
			entries = append(entries, mirror.Entry{Prefix: prefix, Expires: expires})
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
	for prefix := range t.leaving.All() {
		_, banned := t.bans[prefix]
		if _, stays := t.list.Expiry(prefix); !banned && !stays {
			add(prefix)
		}
	}
	return entries
}
