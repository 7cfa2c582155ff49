package guard

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

const forgetSenderAfter = 10 * time.Second

// meter estimates a sliding second from two whole ones.
type meter struct {
	second            int64
	current, previous int
}

func (m *meter) pass(at time.Duration, budget int) bool {
	second, intoSecond := int64(at/time.Second), int(at%time.Second/time.Millisecond)
	switch {
	case second == m.second+1:
		m.second, m.previous, m.current = second, m.current, 0
	case second > m.second:
		*m = meter{second: second}
	}
	if budget > 0 && m.current+m.previous*(1000-intoSecond)/1000 >= budget {
		return false
	}
	m.current++
	return true
}

type meters struct {
	capacity int
	meters   map[netip.Prefix]meter
}

// Flow is one client socket talking to one of our ports.
type Flow struct {
	Remote    netip.AddrPort
	LocalPort uint16
}

type provenFlow struct {
	meter
	connections int
}

// Datagrams budgets UDP packets before QUIC sees them, as XDP does where it is attached.
// Source addresses can be forged, so it drops excess and scores no one. It is safe for concurrent use.
type Datagrams struct {
	limits *limits.Live
	start  time.Time
	guard  *Guard

	mu                sync.Mutex
	ipv4, ipv6, known meters
	flows             map[Flow]*provenFlow
	dropped           uint64
}

// NewDatagrams returns a budget that asks g who a sender is.
func NewDatagrams(g *Guard) *Datagrams {
	host := g.cfg.Limits.Host()
	table := func(capacity int) meters { return meters{capacity, map[netip.Prefix]meter{}} }
	return &Datagrams{
		limits: g.cfg.Limits, start: g.cfg.Start, guard: g, flows: map[Flow]*provenFlow{},
		ipv4: table(host.DatagramSources4), ipv6: table(host.DatagramSources6), known: table(host.KnownSources),
	}
}

// Pass reports whether to let a datagram through.
func (d *Datagrams) Pass(now time.Time, flow Flow) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.withinBudget(now, flow) {
		return true
	}
	d.dropped++
	return d.guard.Observing()
}

func (d *Datagrams) withinBudget(now time.Time, flow Flow) bool {
	at := now.Sub(d.start)
	proven := d.flows[flow]
	// A ban closes the flow's connections, so a flow within its budget needs no other look-up.
	if proven != nil && proven.pass(at, d.limits.Host().ProvenDatagrams) {
		return true
	}
	sender, source := d.guard.Classify(now, flow.Remote.Addr())
	table, budget := &d.ipv6, d.limits.Host().Datagrams
	switch {
	case sender == Exempt:
		return true
	case sender == Blocked || proven != nil:
		return false
	case budget == 0:
		return true
	case sender == Known:
		table = &d.known
	case source.Addr().Is4():
		table = &d.ipv4
	}
	if sender == Stranger && d.guard.Mode() == Attack {
		budget = limits.Scale(budget, d.limits.Host().AttackFactor)
	}
	m, tracked := table.meters[source]
	if !tracked && len(table.meters) >= table.capacity {
		return d.limits.Host().DatagramsFailOpen || sender == Known
	}
	passes := m.pass(at, budget)
	table.meters[source] = m
	return passes
}

// Prove gives an admitted connection's flow a budget of its own, which forgeries
// in its source's name cannot spend. It reports whether the flow is new.
func (d *Datagrams) Prove(flow Flow) (first bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.flows[flow] == nil {
		d.flows[flow] = new(provenFlow)
	}
	d.flows[flow].connections++
	return d.flows[flow].connections == 1
}

// Flows lists the proven flows.
func (d *Datagrams) Flows() []Flow {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.flows))
}

// Forget undoes one Prove, and reports whether the flow is gone.
func (d *Datagrams) Forget(flow Flow) (last bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.flows[flow].connections--; d.flows[flow].connections > 0 {
		return false
	}
	delete(d.flows, flow)
	return true
}

// Sweep forgets the sources that have been quiet.
func (d *Datagrams) Sweep(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	cutoff := int64((now.Sub(d.start) - forgetSenderAfter) / time.Second)
	for _, table := range []*meters{&d.ipv4, &d.ipv6, &d.known} {
		maps.DeleteFunc(table.meters, func(_ netip.Prefix, m meter) bool { return m.second < cutoff })
	}
}

// DatagramUsage is the fill of the budget's tables.
type DatagramUsage struct {
	Sources4, Sources6, Flows int
	// Dropped includes what only observing let through.
	Dropped uint64
}

// Usage returns the present figures.
func (d *Datagrams) Usage() DatagramUsage {
	d.mu.Lock()
	defer d.mu.Unlock()
	return DatagramUsage{len(d.ipv4.meters), len(d.ipv6.meters), len(d.flows), d.dropped}
}
