package bpf

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
)

const (
	// MaxRate is the largest budget, in packets a second.
	MaxRate = 1_000_000
	// MaxSenders is the largest of any of the [Sizes].
	MaxSenders = 1 << 22

	// A tally is one bucket of the strangers' hash table. It gets sources for half of its slots, so that a table holds its stated size.
	sourcesPerTally = 2
)

// Where each limit is, in words.
const (
	observeAt         = int(unsafe.Offsetof(filterLimits{}.Observe) / wordBytes)
	budgetedAt        = int(unsafe.Offsetof(filterLimits{}.Budgeted) / wordBytes)
	datagramsAt       = int(unsafe.Offsetof(filterLimits{}.Datagrams) / wordBytes)
	provenDatagramsAt = int(unsafe.Offsetof(filterLimits{}.ProvenDatagrams) / wordBytes)
	synsAt            = int(unsafe.Offsetof(filterLimits{}.Syns) / wordBytes)
	synCeilingAt      = int(unsafe.Offsetof(filterLimits{}.SynCeiling) / wordBytes)
	failOpenAt        = int(unsafe.Offsetof(filterLimits{}.FailOpen) / wordBytes)
	budgetPortsAt     = int(unsafe.Offsetof(filterLimits{}.Ports) / wordBytes)
)

var errClosed = errors.New("the XDP filter is closed")

// Rates are packets a second, up to [MaxRate]. Zero turns one off.
type Rates struct {
	// Datagrams is for each source, and ProvenDatagrams for each proven flow.
	Datagrams, ProvenDatagrams int
	// SYNs is for each stranger. SYNCeiling is for all strangers together, and
	// again for all known sources.
	SYNs, SYNCeiling int
	// FailOpen passes the datagrams of a stranger that there is no room to meter.
	FailOpen bool
}

// Validate reports a rate that is out of range.
func (r Rates) Validate() error {
	for _, rate := range []int{r.Datagrams, r.ProvenDatagrams, r.SYNs, r.SYNCeiling} {
		if rate < 0 || rate > MaxRate {
			return fmt.Errorf("a budget of %d packets a second is not between 0 and %d", rate, MaxRate)
		}
	}
	return nil
}

// Sizes say how many senders the budgets tell apart, up to [MaxSenders].
// Zero means 65,536, or 16,384 for Strangers6.
type Sizes struct {
	Strangers4, Strangers6, Known, Flows int
}

// Validate reports a size that is out of range.
func (s Sizes) Validate() error {
	for _, size := range []int{s.Strangers4, s.Strangers6, s.Known, s.Flows} {
		if size < 0 || size > MaxSenders {
			return fmt.Errorf("a budget table of %d entries is not between 1 and %d", size, MaxSenders)
		}
	}
	return nil
}

func (s Sizes) apply(spec *ebpf.CollectionSpec) error {
	or := func(size, fallback int) uint32 { return uint32(cmp.Or(size, fallback)) }
	tallies4 := (or(s.Strangers4, 1<<16) + sourcesPerTally - 1) / sourcesPerTally
	tallies6 := (or(s.Strangers6, 1<<14) + sourcesPerTally - 1) / sourcesPerTally
	for name, entries := range map[string]uint32{
		filterMapDatagrams4: tallies4, filterMapSyns4: tallies4, filterMapDatagrams6: tallies6, filterMapSyns6: tallies6,
		filterMapKnown: or(s.Known, 1<<16), filterMapFlows: or(s.Flows, 1<<16),
	} {
		spec.Maps[name].MaxEntries = entries
	}
	return spec.Variables[filterVarTallyCount].Set([2]uint32{tallies4, tallies6})
}

// Budgets limit datagrams and SYNs. Unlike the rest of a [Filter], they are
// safe for concurrent use, and wait for no write to the bans.
type Budgets struct {
	knownMap, flowMap *ebpf.Map

	mu      sync.Mutex
	limits  *sharedMemory // nil once closed
	rates   Rates
	ports   bitmap
	observe bool
	// known holds the elements of byAge, whose values are *knownSource, least recently refreshed first.
	known map[filterSource]*list.Element
	byAge list.List
	// flows counts the users of each.
	flows map[filterFlow]int
	// sendersDamaged is set while the two maps are known to differ from the above.
	sendersDamaged bool
}

func newBudgets(maps *filterMaps) (*Budgets, error) {
	limits, err := mapShared(maps.Limits)
	if err != nil {
		return nil, err
	}
	return &Budgets{
		knownMap: maps.Known, flowMap: maps.Flows, limits: limits,
		known: map[filterSource]*list.Element{}, flows: map[filterFlow]int{},
	}, nil
}

// SetRates replaces the rates. What has been spent stays spent.
func (b *Budgets) SetRates(rates Rates) error {
	if err := rates.Validate(); err != nil {
		return err
	}
	return b.changeLimits(func() { b.rates = rates })
}

// SetPorts says which TCP and UDP destination ports the budgets apply to.
func (b *Budgets) SetPorts(ports []uint16) error {
	return b.changeLimits(func() { b.ports = bitmapOf(ports) })
}

// SetObserve makes the program pass and count what a ban or a budget would drop.
func (b *Budgets) SetObserve(observe bool) error {
	return b.changeLimits(func() { b.observe = observe })
}

func (b *Budgets) changeLimits(change func()) error {
	return b.locked(func() error {
		change()
		b.writeLimits()
		return nil
	})
}

func (b *Budgets) writeLimits() {
	r := b.rates
	words := [budgetPortsAt]uint64{
		observeAt: wordOf(b.observe), budgetedAt: wordOf(r.Datagrams+r.ProvenDatagrams+r.SYNs+r.SYNCeiling > 0),
		datagramsAt: uint64(r.Datagrams), provenDatagramsAt: uint64(r.ProvenDatagrams), failOpenAt: wordOf(r.FailOpen),
		synsAt: uint64(r.SYNs), synCeilingAt: uint64(r.SYNCeiling),
	}
	for at, word := range words {
		b.limits.store(at, word)
	}
	b.ports.storeIn(b.limits, budgetPortsAt)
}

// Check reports writes by anyone else. Each call looks at the limits, and at a
// sample of the known sources and flows.
func (b *Budgets) Check() error {
	return b.locked(func() error {
		b.sendersDamaged = b.sendersDamaged || !b.sendersLookIntact()
		if b.sendersDamaged || !b.limits.isIntact() {
			return errors.New("the XDP budget maps were changed from outside")
		}
		return nil
	})
}

// Repair undoes the damage that Check has found.
func (b *Budgets) Repair() error {
	return b.locked(func() error {
		b.limits.resetSums()
		b.writeLimits()
		if !b.sendersDamaged {
			return nil
		}
		err := b.rewriteSenders()
		b.sendersDamaged = err != nil
		return err
	})
}

func (b *Budgets) locked(f func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.limits == nil {
		return errClosed
	}
	return f()
}

func (b *Budgets) close() error {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	limits := b.limits
	b.limits = nil
	return limits.close()
}
