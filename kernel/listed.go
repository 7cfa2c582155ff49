package kernel

import (
	"fmt"
	"iter"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

// MaxListed is the most entries that a [List] may have.
const MaxListed = 4_000_000

const (
	// listCapacity lets an old list and its successor be in the kernel together.
	listCapacity = 2 * MaxListed
	// spareListed is how many /32s XDP's flat table has room for beyond those that were listed at the start.
	spareListed = 1_000_000
	listBatch   = layer.Batch
	// expiryLag is how long an expired ban may remain in a layer.
	expiryLag = time.Second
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

// listSize counts a list's entries, and those that XDP keeps in its flat tables: /32s and /64s.
type listSize struct {
	entries, hosts4, hosts6 int
	permanent4              int // of hosts4
}

func measure(list List) (size listSize, err error) {
	for prefix, expires := range list.All() {
		if !prefix.IsValid() || prefix != canonical(prefix) {
			return size, fmt.Errorf("the listed prefix %q is not masked, or is IPv4 written as IPv6", prefix)
		}
		if size.entries++; size.entries > MaxListed {
			return size, fmt.Errorf("kernel %w: more than %d listed prefixes", layer.ErrFull, MaxListed)
		}
		switch {
		case prefix.Addr().Is4() && prefix.IsSingleIP():
			if size.hosts4++; expires.IsZero() {
				size.permanent4++
			}
		case prefix.Bits() == 64:
			size.hosts6++
		}
	}
	return size, nil
}

// SetList replaces the list. It writes only the difference, additions first, in
// small batches between which other calls can run. After a failed write
// the change still stands, and [Firewall.Run] retries it.
func (f *Firewall) SetList(next List) error {
	size, err := measure(next)
	if err != nil {
		return err
	}
	f.listing.Lock()
	defer f.listing.Unlock()
	var old List
	err = f.modify(func() error {
		old = f.table.list
		f.table.previous, f.table.previouslyListed = old, f.table.listed
		f.table.list, f.table.listed = next, size.entries
		f.reserve(min(size.permanent4, size.entries-f.table.previouslyListed))
		return nil
	})
	if old == nil {
		return err
	}
	// A failure stays with its layer until a repair, so the last write reports any that is left.
	f.writeList(next, true, func(prefix netip.Prefix, expires time.Time) bool {
		before, found := old.Expiry(prefix)
		return !found || outlasts(expires, before)
	})
	_ = f.modify(func() error { f.table.previous = emptyList{}; return nil })
	f.writeList(old, false, func(prefix netip.Prefix, expires time.Time) bool {
		after, found := next.Expiry(prefix)
		return !found || outlasts(expires, after)
	})
	f.rewriteStale()
	return f.modify(func() error {
		f.table.previouslyListed = 0
		return f.write(change{}.apply)
	})
}

func (f *Firewall) reserve(permanent4 int) {
	for _, l := range f.active {
		if adder, ok := l.backend.(layer.Adder); ok {
			l.note(adder.Reserve(permanent4))
		}
	}
}

// writeList tells the layers what the table now says of the list's changed prefixes.
func (f *Firewall) writeList(list List, adding bool, changed func(netip.Prefix, time.Time) bool) {
	batch := make([]Entry, 0, listBatch)
	var c change
	flush := func() {
		_ = f.modify(func() error {
			now := time.Now()
			// A ban that has just been swept may still be in a layer.
			c = change{put: c.put[:0], remove: c.remove[:0], fresh: adding && now.Sub(f.table.swept) > expiryLag}
			for _, e := range batch {
				_, banned := f.table.bans[e.Prefix]
				_, listed := f.table.previous.Expiry(e.Prefix)
				c.fresh = c.fresh && !banned && !listed
				if adding && !banned && !listed && !expired(e.Expires, now) {
					c.put = append(c.put, e) // which saves a search of the list
				} else {
					f.table.include(&c, e.Prefix, now)
				}
			}
			return f.writeTogether(c)
		})
		batch = batch[:0]
	}
	for prefix, expires := range list.All() {
		if !changed(prefix, expires) {
			continue
		}
		if batch = append(batch, Entry{Prefix: prefix, Expires: expires}); len(batch) == listBatch {
			flush()
		}
	}
	flush()
}

// writeTogether is write, to all layers at once.
func (f *Firewall) writeTogether(c change) error {
	var layers sync.WaitGroup
	for i, l := range f.active {
		if i < len(f.active)-1 {
			layers.Go(func() { l.note(c.apply(l)) })
		} else {
			l.note(c.apply(l)) // the last is the slowest, and so waits for no thread to wake
		}
	}
	layers.Wait()
	return f.repairAll(c.apply)
}
