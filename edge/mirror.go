package edge

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/allow"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/prefixset"
	"github.com/hv-edge/hv-edge/kernel"
)

// mirror keeps the kernel equal to the ban table and the allow list.
type mirror struct {
	table  *bans.Table
	spared *allow.List
	feed   *bans.Feed
	scope  kernel.Scope
	// firewall is nil when the kernel is left alone, for the reason in unused.
	firewall *kernel.Firewall
	unused   string
	// mu keeps writes in the order in which the table was read.
	mu sync.Mutex
	// failed means that the latest write did.
	failed bool
}

func (e *Edge) openMirror(now time.Time) (*mirror, error) {
	config, host := &e.config, &e.config.Host
	m := &mirror{table: e.table, spared: &e.lists.spared, feed: e.table.Follow()}
	m.scope = kernel.Scope{WholeHost: config.WholeHost, KeepOpen: config.KeepOpen}
	var guarded []netip.Addr
	for _, l := range e.addrs {
		if !l.Addr().IsLoopback() {
			guarded = append(guarded, l.Addr())
			m.scope.Ports = append(m.scope.Ports, l.Port())
		}
	}
	if len(config.Watch.Ports) > 0 {
		guarded = append(guarded, netip.IPv6Unspecified())
		m.scope.Ports = append(m.scope.Ports, config.Watch.Ports...)
	}
	slices.Sort(m.scope.Ports)
	m.scope.Ports = slices.Compact(m.scope.Ports)
	if len(guarded) == 0 {
		m.unused = "not needed: listening on loopback only"
		return m, nil
	}

	running := latest{}
	for _, b := range e.table.All() {
		if b.Running(now) {
			running.add(b.Prefix, b.Expires)
		}
	}
	capacity := host.AutoBans + host.ManualBans + host.RemoteBans
	if config.Watch.FollowIpset {
		capacity += host.ListEntries
	}
	var err error
	m.firewall, err = kernel.Open(kernel.Options{
		Layers: config.Layers, Addrs: guarded, Scope: m.scope, PinDir: config.PinDir, Logger: config.Logger,
		Capacity: capacity, List: m.listed(), Budgets: budgets(host, e.guard.Mode()), Observe: e.guard.Observing(),
		BudgetSources4: host.DatagramSources4, BudgetSources6: host.DatagramSources6,
		KnownSources: host.KnownSources, Flows: host.Connections,
	}, running.entries(), m.allowed(now))
	if err != nil {
		return nil, err
	}
	e.releaseListGarbage(now)
	return m, nil
}

// latest merges entries that share a prefix: the kernel holds one, with the latest expiry.
type latest map[netip.Prefix]time.Time

func (l latest) add(prefix netip.Prefix, expires time.Time) {
	if old, ok := l[prefix]; !ok || expires.IsZero() || !old.IsZero() && expires.After(old) {
		l[prefix] = expires
	}
}

func (l latest) entries() []kernel.Entry {
	entries := make([]kernel.Entry, 0, len(l))
	for prefix, expires := range l {
		entries = append(entries, kernel.Entry{Prefix: prefix, Expires: expires})
	}
	return entries
}

func (m *mirror) allowed(now time.Time) []kernel.Entry {
	merged := latest{}
	for _, e := range m.spared.All(now) {
		merged.add(e.Prefix, e.Expires)
	}
	return merged.entries()
}

// follow writes each change at once, and then calls changed, until ctx ends.
func (m *mirror) follow(ctx context.Context, changed func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.feed.Wake():
			_ = m.syncBans() // The firewall shows a failure in its status, and retries.
			changed()
		}
	}
}

// hasten spares an automatic ban the wait for follow, which is long on a busy host.
func (m *mirror) hasten(b bans.Ban) {
	if m.firewall != nil {
		m.firewall.Hasten(kernel.Entry{Prefix: b.Prefix, Expires: b.Expires})
		// The ban may have been written and lifted already.
		m.feed.Add(b.Prefix)
	}
}

// syncBans writes the pending changes, which include the given prefixes. If another
// call took those and failed, they are tried again: a command must learn whether its own write worked.
func (m *mirror) syncBans(also ...netip.Prefix) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failed && len(also) > 0 {
		m.feed.Add(also...)
	}
	changed := m.feed.Take()
	if m.firewall == nil || len(changed) == 0 {
		return nil
	}
	now, running := time.Now(), latest{}
	var lifted []netip.Prefix
	for _, prefix := range changed {
		for _, b := range m.table.At(prefix) {
			if b.Running(now) {
				running.add(prefix, b.Expires)
			}
		}
		if _, ok := running[prefix]; !ok {
			lifted = append(lifted, prefix)
		}
	}
	err := m.firewall.Update(running.entries(), lifted)
	m.failed = err != nil
	return err
}

func (m *mirror) listed() (sets prefixset.Union) {
	for _, l := range m.table.Lists() {
		sets = append(sets, l.Set)
	}
	return sets
}

// syncListed does not take mu: bans must not wait for a long list.
func (m *mirror) syncListed() error {
	if m.firewall == nil {
		return nil
	}
	return m.firewall.SetList(m.listed())
}

func (m *mirror) syncAllowed() error {
	if m.firewall == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.firewall.SetAllowed(m.allowed(time.Now()))
}

func budgets(host *HostLimits, mode guard.Mode) kernel.Budgets {
	b := kernel.Budgets{
		Datagrams: host.Datagrams, ProvenDatagrams: host.ProvenDatagrams,
		SYNs: host.SYNs, SYNCeiling: host.SYNCeiling, FailOpen: host.DatagramsFailOpen,
	}
	if mode == guard.Attack {
		b.Datagrams, b.SYNs = limits.Scale(b.Datagrams, host.AttackFactor), limits.Scale(b.SYNs, host.AttackFactor)
	}
	return b
}

func (m *mirror) setMode(host *HostLimits, mode guard.Mode) error {
	if m.firewall == nil {
		return nil
	}
	return errors.Join(m.firewall.SetBudgets(budgets(host, mode)), m.firewall.SetObserve(mode == guard.Observe))
}

// addKnown and setFlow only widen a budget. If that fails, the sender keeps a
// stranger's until the firewall has repaired itself.
func (m *mirror) addKnown(source netip.Prefix, until time.Time) {
	if m.firewall != nil {
		_ = m.firewall.AddKnown(kernel.Entry{Prefix: source, Expires: until})
	}
}

func (m *mirror) setFlow(flow kernel.Flow, proven bool) {
	switch {
	case m.firewall == nil:
	case proven:
		_ = m.firewall.AddFlow(flow)
	default:
		_ = m.firewall.RemoveFlow(flow)
	}
}

func (m *mirror) repair(ctx context.Context) {
	if m.firewall != nil {
		m.firewall.Run(ctx)
	}
}

func (m *mirror) layers() []kernel.LayerStatus {
	if m.firewall != nil {
		return m.firewall.Status()
	}
	var layers []kernel.LayerStatus
	for _, layer := range []kernel.Layer{kernel.XDP, kernel.Nftables, kernel.Ipset} {
		layers = append(layers, kernel.LayerStatus{Layer: layer, Detail: m.unused})
	}
	return layers
}

// enforcedBy names the layers that drop whoever is banned.
func (e *Edge) enforcedBy(layers []kernel.LayerStatus) []string {
	if e.guard.Observing() {
		return []string{}
	}
	var names []string
	for _, l := range layers {
		if l.Healthy {
			names = append(names, string(l.Layer))
		}
	}
	return append(names, acceptLayer)
}

const acceptLayer = "accept"

func (m *mirror) close() error {
	if m.firewall == nil {
		return nil
	}
	return errors.Join(m.syncBans(), m.firewall.Close())
}
