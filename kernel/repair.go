package kernel

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

// A damaged layer is repaired in two steps, so that a long list never holds a new ban back. Restoring makes it
// take writes and enforce them, at once. Rewriting then fills it from the table, while other writes go on.

const (
	// shortTable is the most entries that are rewritten on the spot, which takes a few milliseconds.
	shortTable = 2000
	// A failed repair is tried again after a pause that doubles between these bounds.
	firstRetry = 250 * time.Millisecond
	lastRetry  = 8 * time.Second
)

// rewrite is one that is under way.
type rewrite struct {
	damage error
	// changed holds the prefixes that have been written since it began.
	changed map[netip.Prefix]struct{}
}

// repair makes a faulty layer take writes again, unless that has just failed.
// It reports whether the layer may still lack the latest one.
func (f *Firewall) repair(l *layerState) (restored bool) {
	if l.fault == nil || time.Now().Before(l.nextRetry) {
		return false
	}
	f.publish()
	damage := l.fault
	if l.rewrite == nil && f.table.size() <= shortTable {
		l.stale = nil
		f.conclude(l, damage, l.backend.Sync(f.stateOf(l)))
		return false
	}
	if err := l.backend.Restore(f.rulesOf(l)); err != nil {
		f.conclude(l, damage, err)
		return false
	}
	l.fault, l.stale = nil, damage
	return true
}

// rewriteStale rewrites the layers that have been restored. The caller holds f.listing.
func (f *Firewall) rewriteStale() {
	f.rewriting.Lock()
	defer f.rewriting.Unlock()
	long := false
	_ = f.modify(func() error {
		for _, l := range f.active {
			if l.stale != nil && l.fault == nil {
				f.rewriteLayer(l)
				long = f.table.listed > longList
			}
		}
		return nil
	})
	// An idle daemon would hold the rewrite's garbage for minutes.
	if long {
		debug.FreeOSMemory()
	}
}

// rewriteLayer lets go of f.mu between batches.
func (f *Firewall) rewriteLayer(l *layerState) {
	r := &rewrite{damage: l.stale, changed: map[netip.Prefix]struct{}{}}
	l.stale, l.rewrite = nil, r
	snapshot := &table{bans: maps.Clone(f.table.bans), list: f.table.list, previous: f.table.previous, listed: f.table.listed}
	f.mu.Unlock()
	bans := snapshot.dropped(time.Now())
	f.mu.Lock()

	state := f.rulesOf(l)
	state.Bans, state.Meanwhile = bans, &layer.Meanwhile{
		Yield: func() {
			f.mu.Unlock()
			runtime.Gosched()
			f.mu.Lock()
		},
		Changes: func() ([]Entry, []netip.Prefix) {
			var c change
			for prefix := range r.changed {
				f.table.include(&c, prefix, time.Now())
			}
			return c.put, c.remove
		},
	}
	err := l.backend.Sync(state)
	// A layer that was damaged again meanwhile starts over.
	if l.rewrite = nil; l.stale == nil && l.fault == nil {
		f.conclude(l, r.damage, err)
	}
}

// conclude records how a repair ended.
func (f *Firewall) conclude(l *layerState, damage, failure error) {
	if l.fault = failure; failure != nil {
		l.pause = min(max(2*l.pause, firstRetry), lastRetry)
		l.nextRetry = time.Now().Add(l.pause)
		l.logged.Do(func() { f.log.Error("cannot repair kernel layer", "layer", l.name, "error", failure) })
		return
	}
	l.pause = 0
	if l.readStats(); errors.Is(damage, errLoading) {
		f.log.Info("loaded the lists", "layer", l.name, "entries", f.table.listed)
		return
	}
	l.repairs++
	l.logged.Do(func() { f.log.Warn("repaired kernel layer", "layer", l.name, "damage", damage, "repairs", l.repairs) })
}

// repairAll follows a write of change, and reports the layers that may lack it.
func (f *Firewall) repairAll(change func(*layerState) error) error {
	var errs []error
	for _, l := range f.active {
		if f.repair(l) {
			l.note(change(l))
		}
		if l.fault != nil {
			errs = append(errs, fmt.Errorf("%s: %w", l.name, l.fault))
		}
	}
	return errors.Join(errs...)
}
