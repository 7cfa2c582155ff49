package bpf

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"sync/atomic"
	"time"
)

// Put adds bans, or gives existing ones a new expiry. An expiry in the past
// removes the ban. If some do not fit, it writes the rest and returns [ErrFull].
func (f *Filter) Put(bans iter.Seq2[netip.Prefix, time.Time]) error {
	f.prefetch(bans)
	return f.putAll(bans)
}

func (f *Filter) putAll(bans iter.Seq2[netip.Prefix, time.Time]) error {
	if err := validate(bans); err != nil {
		return err
	}
	now := readClock()
	refused := 0
	for p, expires := range bans {
		switch err := f.put(p, now.tickOf(expires), now); {
		case errors.Is(err, ErrFull):
			refused++
		case err != nil:
			return err
		}
	}
	if refused > 0 {
		return fmt.Errorf("%w: XDP holds %d bans, and had no room for %d more", ErrFull, f.capacity, refused)
	}
	return nil
}

// prefetch reads the buckets of the first bans. The processor overlaps the cache misses of
// reads, but would wait for each one before an atomic write.
func (f *Filter) prefetch(bans iter.Seq2[netip.Prefix, time.Time]) {
	var buckets [1024]*uint64
	count := 0
	for p := range bans {
		if table := f.tableFor(p); table != nil {
			buckets[count] = &table.memory.words[table.placeOf(p).bucket]
			if count++; count == len(buckets) {
				break
			}
		}
	}
	for _, bucket := range buckets[:count] {
		atomic.LoadUint64(bucket)
	}
}

func validate(entries iter.Seq2[netip.Prefix, time.Time]) error {
	for p := range entries {
		if !p.IsValid() || p != p.Masked() {
			return fmt.Errorf("%q is not a masked prefix", p)
		}
	}
	return nil
}

func (f *Filter) put(p netip.Prefix, expiry tick, now instant) error {
	if expiry == expired {
		return f.Delete(p)
	}
	if f.count() >= f.capacity && !f.has(p) {
		if err := f.sweep(now); err != nil {
			return err
		}
		if f.count() >= f.capacity {
			return ErrFull
		}
	}
	f.soonest = min(f.soonest, expiry)
	if table := f.tableFor(p); table != nil {
		if table.shouldGrow() && !f.marking {
			if err := table.grow(); err != nil {
				return err
			}
		}
		return table.put(p, expiry, now)
	}
	return f.prefixes.put(p, expiry)
}

// Delete removes the ban of exactly this prefix, if there is one.
func (f *Filter) Delete(p netip.Prefix) error {
	if table := f.tableFor(p); table != nil {
		return table.remove(p)
	}
	return f.prefixes.remove(p)
}

// Bans reads the running bans back from the kernel, in no order. An expiry is
// up to 0.27 s later than the one written.
func (f *Filter) Bans(visit func(p netip.Prefix, expires time.Time)) error {
	now := readClock()
	for _, table := range f.tables() {
		for slot, expiry := range table.slots() {
			if !now.isPast(expiry) {
				visit(table.prefixAt(slot), now.timeOf(expiry))
			}
		}
	}
	for _, t := range []*trie{f.spill, f.prefixes.trie} {
		entries, _, err := t.read()
		if err != nil {
			return err
		}
		for p, expiry := range entries {
			if !now.isPast(expiry) {
				visit(p, now.timeOf(expiry))
			}
		}
	}
	return nil
}

// tableFor returns nil for a prefix that belongs in the trie.
func (f *Filter) tableFor(p netip.Prefix) *hostTable {
	switch {
	case p.Addr().Is4() && p.Bits() == 32:
		return f.hosts4
	case p.Addr().Is6() && p.Bits() == 64:
		return f.hosts6
	}
	return nil
}

func (f *Filter) tables() [2]*hostTable {
	return [2]*hostTable{f.hosts4, f.hosts6}
}

func (f *Filter) has(p netip.Prefix) bool {
	if table := f.tableFor(p); table != nil {
		return table.has(p)
	}
	return f.prefixes.has(p)
}

// count includes expired bans that have not been swept.
func (f *Filter) count() int {
	return f.hosts4.used + f.hosts6.used + len(f.spill.entries) + len(f.prefixes.entries)
}
