package bpf

import (
	"errors"
	"iter"
	"net/netip"
	"time"
)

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
