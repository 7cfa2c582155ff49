// Package bpf holds the XDP program that drops banned sources and excess
// packets, and gives typed access to its maps. It attaches nothing.
//
// Only [Load] needs a capability. Everything else works on open descriptors.
package bpf

//go:generate ./generate.sh

import (
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
)

const (
	defaultCapacity = 1 << 18
	maxCapacity     = 1 << 24
	maxAllowed      = 1 << 20
)

// ErrFull reports that there is no room for another entry.
var ErrFull = errors.New("table is full")

// Filter is one loaded program with its maps. Packets may pass through it
// at any time, but its methods must not be called concurrently.
//
// Entries are pairs of a masked prefix and its expiry, where the zero time means never.
type Filter struct {
	objects  filterObjects
	capacity int
	pinDir   string

	settings       *sharedMemory
	hosts4, hosts6 *hostTable
	spill          *trie
	prefixes       *hintedTrie
	allowed        *hintedTrie
	budgets        *Budgets
	samples        *ringbuf.Reader

	// No ban expires before soonest, so until then a sweep has nothing to find.
	soonest   tick
	nextSweep time.Duration // of uptime
	// marking is set while Replace refers to slots by their number, so no table may grow.
	marking bool
}

// Program returns the program, to be attached. It stays the filter's to close.
func (f *Filter) Program() *ebpf.Program {
	return f.objects.HvEdge
}

// Budgets returns the filter's packet budgets, which start turned off.
func (f *Filter) Budgets() *Budgets {
	return f.budgets
}

// Counters count frames, summed over all CPUs.
type Counters struct {
	Passed uint64
	// Dropped and DroppedBytes are by a ban, the other two by a budget.
	Dropped, DroppedBytes, DroppedDatagrams, DroppedSYNs uint64
	// WouldDrop are those of Passed that passed only because of observe mode.
	WouldDrop uint64
}

// Counters returns the totals so far.
func (f *Filter) Counters() (Counters, error) {
	var perCPU []filterCounters
	if err := f.objects.Counters.Lookup(uint32(0), &perCPU); err != nil {
		return Counters{}, fmt.Errorf("read the XDP counters: %w", err)
	}
	var total Counters
	for _, c := range perCPU {
		total.Passed += c.Passed
		total.Dropped += c.Dropped
		total.DroppedBytes += c.DroppedBytes
		total.DroppedDatagrams += c.DroppedDatagrams
		total.DroppedSYNs += c.DroppedSyns
		total.WouldDrop += c.WouldDrop
	}
	return total, nil
}

// Close releases the filter, which must not be used again. Wherever the program
// is still attached, it keeps running with its maps.
func (f *Filter) Close() error {
	err := errors.Join(f.budgets.close(), f.objects.Close(), f.settings.close())
	if f.samples != nil {
		err = errors.Join(err, f.samples.Close())
	}
	for _, table := range []*hostTable{f.hosts4, f.hosts6} {
		if table != nil {
			err = errors.Join(err, table.memory.close())
		}
	}
	return err
}
