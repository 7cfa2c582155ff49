package bpf

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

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
