package bpf

import (
	"errors"
	"net/netip"
	"slices"
	"time"
)

// sweepPause spaces out routine sweeps. A full table is swept at once.
const sweepPause = 10 * time.Second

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
