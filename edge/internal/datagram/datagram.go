// Package datagram budgets UDP packets before QUIC sees them. It is the twin of
// the budget in XDP, for wherever that is absent. Source addresses can be forged,
// so it drops excess and never accuses anyone.
package datagram

import (
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

const idleAfter = 10 * time.Second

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

type sources struct {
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

// Guard is safe for concurrent use.
type Guard struct {
	limits *limits.Live
	start  time.Time
	guard  *guard.Guard

	mu                sync.Mutex
	ipv4, ipv6, known sources
	flows             map[Flow]*provenFlow
	dropped           uint64
}

// New returns a guard that asks g who a sender is.
func New(start time.Time, live *limits.Live, g *guard.Guard) *Guard {
	host := live.Host()
	table := func(capacity int) sources { return sources{capacity, map[netip.Prefix]meter{}} }
	return &Guard{
		limits: live, start: start, guard: g, flows: map[Flow]*provenFlow{},
		ipv4: table(host.DatagramSources4), ipv6: table(host.DatagramSources6), known: table(host.KnownSources),
	}
}

// Pass reports whether to let a datagram through.
func (g *Guard) Pass(now time.Time, flow Flow) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.withinBudget(now, flow) {
		return true
	}
	g.dropped++
	return g.guard.Observing()
}

func (g *Guard) withinBudget(now time.Time, flow Flow) bool {
	at := now.Sub(g.start)
	proven := g.flows[flow]
	// A ban closes the flow's connections, so a flow within its budget needs no other look-up.
	if proven != nil && proven.pass(at, g.limits.Host().ProvenDatagrams) {
		return true
	}
	sender, source := g.guard.Screen(now, flow.Remote.Addr())
	table, budget := &g.ipv6, g.limits.Host().Datagrams
	switch {
	case sender == guard.Spared:
		return true
	case sender == guard.Barred || proven != nil:
		return false
	case budget == 0:
		return true
	case sender == guard.Known:
		table = &g.known
	case source.Addr().Is4():
		table = &g.ipv4
	}
	if sender == guard.Stranger && g.guard.Mode() == guard.Attack {
		budget = limits.Scale(budget, g.limits.Host().AttackFactor)
	}
	m, tracked := table.meters[source]
	if !tracked && len(table.meters) >= table.capacity {
		return g.limits.Host().DatagramsFailOpen || sender == guard.Known
	}
	passes := m.pass(at, budget)
	table.meters[source] = m
	return passes
}

// Prove gives an admitted connection's flow a budget of its own, which forgeries
// in its source's name cannot spend. It reports whether the flow is new.
func (g *Guard) Prove(flow Flow) (first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.flows[flow] == nil {
		g.flows[flow] = new(provenFlow)
	}
	g.flows[flow].connections++
	return g.flows[flow].connections == 1
}

// Forget undoes one Prove, and reports whether the flow is gone.
func (g *Guard) Forget(flow Flow) (last bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.flows[flow].connections--; g.flows[flow].connections > 0 {
		return false
	}
	delete(g.flows, flow)
	return true
}

// Sweep forgets the sources that have been quiet.
func (g *Guard) Sweep(now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	cutoff := int64((now.Sub(g.start) - idleAfter) / time.Second)
	for _, table := range []*sources{&g.ipv4, &g.ipv6, &g.known} {
		maps.DeleteFunc(table.meters, func(_ netip.Prefix, m meter) bool { return m.second < cutoff })
	}
}

// Usage is the fill of the guard's tables.
type Usage struct {
	Sources4, Sources6, Flows int
	// Dropped includes what only observing let through.
	Dropped uint64
}

// Usage returns the present figures.
func (g *Guard) Usage() Usage {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Usage{len(g.ipv4.meters), len(g.ipv6.meters), len(g.flows), g.dropped}
}
