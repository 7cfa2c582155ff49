// Package bpf holds the XDP program that drops banned sources and excess
// packets, and gives typed access to its maps. It attaches nothing.
//
// Only [Load] needs a capability. Everything else works on open descriptors.
package bpf

//go:generate ./generate.sh

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

const (
	defaultCapacity = 1 << 18
	maxCapacity     = 1 << 24
	maxAllowed      = 1 << 20
)

// ErrFull reports that there is no room for another entry.
var ErrFull = errors.New("table is full")

var errNotPermitted = fmt.Errorf("%w: loading an XDP program needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN, outside any user namespace", os.ErrPermission)

// Options configure [Load].
type Options struct {
	// Capacity is the number of bans that fit, up to 16,777,216. Zero means 262,144.
	Capacity int
	// Overflow is how many more fit, up to as many again. They take memory only
	// when present, and those that find the flat tables full are slower to look up.
	Overflow int
	// Hosts4 and Hosts6 are how many of those are expected to be /32s and /64s, for which the flat tables make room.
	Hosts4, Hosts6 int
	// Spare4 is how many /32s beyond Hosts4 the flat table can grow to hold. The kernel allocates that room at once.
	Spare4 int
	Sizes  Sizes
	// PinDir is a folder of a BPF file system, for [Filter.Pin]. The counters carry
	// on from those already pinned there. Empty means no pinning.
	PinDir string

	// unsampled is 1 to measure what [Filter.Drops] costs.
	unsampled uint32
}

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

// Load makes a filter with no bans, whose scope covers nothing.
func Load(opts Options) (*Filter, error) {
	if opts.Capacity < 0 || opts.Capacity > maxCapacity {
		return nil, fmt.Errorf("XDP capacity %d is not between 1 and %d", opts.Capacity, maxCapacity)
	}
	if min(opts.Hosts4, opts.Hosts6) < 0 || opts.Hosts4+opts.Hosts6 > opts.Overflow || opts.Overflow > maxCapacity {
		return nil, fmt.Errorf("XDP overflow %d is not between %d and %d", opts.Overflow, max(0, opts.Hosts4+opts.Hosts6), maxCapacity)
	}
	if opts.Spare4 < 0 || opts.Spare4 > maxCapacity {
		return nil, fmt.Errorf("spare room for %d XDP entries is not between 0 and %d", opts.Spare4, maxCapacity)
	}
	if err := opts.Sizes.Validate(); err != nil {
		return nil, err
	}
	if err := checkCapabilities(); err != nil {
		return nil, err
	}
	opts.Capacity = cmp.Or(opts.Capacity, defaultCapacity)
	f := &Filter{capacity: opts.Capacity + opts.Overflow, pinDir: opts.PinDir, soonest: never}
	key := newHashKey()
	if err := f.loadObjects(key, opts); err != nil {
		return nil, err
	}
	if err := f.openTables(key, opts); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// checkCapabilities comes before any other call, because the library would take
// a refused feature probe for a missing feature, and remember that.
func checkCapabilities() error {
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	has := func(c uint) bool { return held[c/32].Effective&(1<<(c%32)) != 0 }
	if has(unix.CAP_NET_ADMIN) && (has(unix.CAP_SYS_ADMIN) || has(unix.CAP_BPF) && has(unix.CAP_PERFMON)) {
		return nil
	}
	return errNotPermitted
}

// buckets returns how many each flat table starts with. IPv4's can grow. An IPv6 slot is twice
// the size, so its table gets three quarters full if every ban is IPv6.
func (o Options) buckets() (v4, v6 uint32) {
	return bucketsFor(max(o.Capacity, o.Hosts4), slotWords4), bucketsFor(o.Capacity-o.Capacity/3+o.Hosts6, slotWords6)
}

func (f *Filter) loadObjects(key hashKey, o Options) error {
	spec, err := loadFilter()
	if err != nil {
		return err
	}
	_, buckets6 := o.buckets()
	spec.Maps[filterMapHosts4].MaxEntries = bucketsFor(o.Hosts4+max(o.Capacity, o.Spare4), slotWords4)
	spec.Maps[filterMapHosts6].MaxEntries = buckets6
	// Tries take memory only for what they hold. One entry is spare, because older
	// kernels refuse even to update a full trie.
	spec.Maps[filterMapSpill].MaxEntries = uint32(f.capacity) + 1
	spec.Maps[filterMapPrefixes].MaxEntries = uint32(f.capacity) + 1
	spec.Maps[filterMapAllowed].MaxEntries = 2*maxAllowed + 1 // old and new list together
	spec.Maps[filterMapSamples].MaxEntries = sampleBytes()
	var proofKey [32]byte
	_, _ = rand.Read(proofKey[:]) // It never fails.
	err = errors.Join(
		spec.Variables[filterVarProofKey].Set(proofKey),
		o.Sizes.apply(spec),
		spec.Variables[filterVarHashKey].Set(key),
		spec.Variables[filterVarUnsampled].Set(o.unsampled),
	)
	if err != nil {
		return fmt.Errorf("configure the XDP program: %w", err)
	}

	var opts ebpf.CollectionOptions
	counters, err := pinnedCounters(f.pinDir, spec.Maps[filterMapCounters])
	if err != nil {
		return err
	}
	if counters != nil {
		defer counters.Close()
		opts.MapReplacements = map[string]*ebpf.Map{filterMapCounters: counters}
	}

	err = spec.LoadAndAssign(&f.objects, &opts)
	if errors.Is(err, unix.EPERM) {
		return errNotPermitted // the library's own message blames MEMLOCK
	}
	if err != nil {
		return fmt.Errorf("load the XDP program: %w", err)
	}
	return nil
}

func (f *Filter) openTables(key hashKey, o Options) (err error) {
	if f.settings, err = mapShared(f.objects.Settings); err != nil {
		return err
	}
	if f.budgets, err = newBudgets(&f.objects.filterMaps); err != nil {
		return err
	}
	if f.samples, err = ringbuf.NewReader(f.objects.Samples); err != nil {
		return err
	}
	f.spill = newTrie(f.objects.Spill)
	f.prefixes = newHintedTrie(f.objects.Prefixes, f.settings, prefixesHintAt)
	f.allowed = newHintedTrie(f.objects.Allowed, f.settings, allowedHintAt)
	buckets4, buckets6 := o.buckets()
	if f.hosts4, err = f.newHostTable(f.objects.Hosts4, familyV4, buckets4, key); err != nil {
		return err
	}
	f.hosts6, err = f.newHostTable(f.objects.Hosts6, familyV6, buckets6, key)
	return err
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
