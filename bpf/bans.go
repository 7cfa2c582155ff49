package bpf

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

// sweepPause spaces out routine sweeps. A full table is swept at once.
const sweepPause = 10 * time.Second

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

// Replace makes these the only bans, and undoes whatever others have written to
// the ban maps. A ban that is there before and after never lapses, and keeps its
// place if not all of them fit. The sequence is read more than once. It may
// call the filter's other methods, if it goes on to yield every ban that they put.
func (f *Filter) Replace(bans iter.Seq2[netip.Prefix, time.Time]) error {
	if err := validate(bans); err != nil {
		return err
	}
	if err := f.reload(); err != nil {
		return err
	}
	if f.count() > 0 {
		if err := f.removeAllBut(bans); err != nil {
			return err
		}
	}
	f.prefixes.dropStaleHints()
	return f.putAll(bans)
}

func (f *Filter) reload() error {
	f.settings.resetSums()
	f.soonest = expired
	if err := errors.Join(f.spill.reload(), f.prefixes.reload()); err != nil {
		return err
	}
	spilled := map[*hostTable][]netip.Prefix{}
	for p := range f.spill.entries {
		table := f.tableFor(p)
		spilled[table] = append(spilled[table], p)
	}
	for _, table := range f.tables() {
		table.recount(spilled[table])
	}
	for _, misplaced := range spilled[nil] {
		if err := f.spill.remove(misplaced); err != nil {
			return err
		}
	}
	return nil
}

func (f *Filter) removeAllBut(bans iter.Seq2[netip.Prefix, time.Time]) error {
	// Marking slots is many times quicker than a set of a million prefixes.
	f.marking = true
	defer func() { f.marking = false }()
	keptSlots := map[*hostTable][]bool{}
	for _, table := range f.tables() {
		keptSlots[table] = make([]bool, len(table.memory.words))
	}
	keptInTries := map[netip.Prefix]bool{}
	now := readClock()
	for p, expires := range bans {
		if now.tickOf(expires) == expired {
			continue
		}
		table := f.tableFor(p)
		if table == nil {
			keptInTries[p] = true
		} else if slot, ok := table.find(table.placeOf(p)); ok {
			keptSlots[table][slot] = true
		} else if f.spill.has(p) {
			keptInTries[p] = true
		}
	}
	for _, table := range f.tables() {
		kept := keptSlots[table]
		for slot := range table.slots() {
			if !kept[slot] {
				table.clear(slot)
			}
		}
	}
	return f.retainInTries(func(p netip.Prefix, _ tick) bool { return keptInTries[p] })
}

func (f *Filter) retainInTries(keep func(netip.Prefix, tick) bool) error {
	for p, expiry := range f.spill.entries {
		if !keep(p, expiry) {
			if err := f.tableFor(p).unspill(p); err != nil {
				return err
			}
		}
	}
	return f.prefixes.retain(keep)
}

// sweep frees the room of expired bans.
func (f *Filter) sweep(now instant) error {
	if !now.isPast(f.soonest) {
		return nil
	}
	soonest := never
	isRunning := func(expiry tick) bool {
		if now.isPast(expiry) {
			return false
		}
		soonest = min(soonest, expiry)
		return true
	}
	for _, table := range f.tables() {
		for slot, expiry := range table.slots() {
			if !isRunning(expiry) {
				table.clear(slot)
			}
		}
	}
	if err := f.retainInTries(func(_ netip.Prefix, expiry tick) bool { return isRunning(expiry) }); err != nil {
		return err
	}
	f.soonest = soonest
	return nil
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

// Check clears out expired bans now and then, and reports writes to the maps by
// anyone else. Each call looks at the scope and at a different part of each table.
// Setting the scope, the allow list and, with Replace, the bans repairs them.
func (f *Filter) Check() error {
	intact := []bool{
		f.settings.isIntact(), f.hosts4.memory.isIntact(), f.hosts6.memory.isIntact(),
		f.spill.isIntact(), f.prefixes.isIntact(), f.allowed.isIntact(),
	}
	if slices.Contains(intact, false) {
		return errors.New("the XDP maps were changed from outside")
	}
	now := readClock()
	if now.uptime < f.nextSweep {
		return nil
	}
	f.nextSweep = now.uptime + sweepPause
	f.prefixes.dropStaleHints()
	return f.sweep(now)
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
