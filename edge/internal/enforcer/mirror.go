package enforcer

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/kernel"
)

// mirror keeps the kernel equal to the ban table and the allow list.
type mirror struct {
	firewall *kernel.Firewall
	feed     *bans.Feed
	// mu keeps writes in the order in which the table was read.
	mu sync.Mutex
	// failed means that the latest write did.
	failed bool
}

// ErrNotInKernel marks a change that was made, but that the kernel refused. The write is retried.
var ErrNotInKernel = errors.New("the change holds at accept, but not yet in the kernel (see status)")

func kernelFailure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotInKernel, err)
}

func (e *Enforcer) openFirewall(now time.Time) (err error) {
	e.mirror.feed = e.Table.Follow()
	var guarded []netip.Addr
	ports := e.GuardedPorts()
	for _, l := range e.Addrs {
		if !l.Addr().IsLoopback() {
			guarded, ports = append(guarded, l.Addr()), append(ports, l.Port())
		}
	}
	if len(e.GuardedPorts()) > 0 {
		guarded = append(guarded, netip.IPv6Unspecified())
	}
	slices.Sort(ports)
	e.Scope.Ports = slices.Compact(ports)
	if len(guarded) == 0 {
		e.mirror.firewall = kernel.Idle("not needed: listening on loopback only")
		return nil
	}

	host := e.Limits.Host()
	e.mirror.firewall, err = kernel.Open(kernel.Options{
		Layers: e.Layers, Addrs: guarded, Scope: e.Scope, PinDir: e.PinDir, Logger: e.Logger,
		Capacity: e.capacity(), List: e.listed(), DeferList: true, Slots: e.Watcher.Slots(),
		Budgets: budgets(host, e.Guard.Mode()), Observe: e.Guard.Observing(),
		BudgetSources4: host.DatagramSources4, BudgetSources6: host.DatagramSources6,
		KnownSources: host.KnownSources, Flows: host.Connections,
	}, e.runningBans(now), e.allowedEntries(now))
	e.releaseListGarbage(now)
	return err
}

func (e *Enforcer) capacity() int {
	host := e.Limits.Host()
	capacity := host.AutoBans + host.ManualBans + host.RemoteBans
	if e.Watch.FollowIpset {
		capacity += host.ListEntries
	}
	return capacity
}

func (e *Enforcer) runningBans(now time.Time) []kernel.Entry {
	running := latest{}
	for _, b := range e.Table.All() {
		if b.Running(now) {
			running.add(b.Prefix, b.Expires)
		}
	}
	return running.entries()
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

func (e *Enforcer) allowedEntries(now time.Time) []kernel.Entry {
	merged := latest{}
	for _, entry := range e.Allowed.All(now) {
		merged.add(entry.Prefix, entry.Expires)
	}
	return merged.entries()
}

func (e *Enforcer) listed() (sets cidr.Union) {
	for _, l := range e.Table.Lists() {
		sets = append(sets, l.Set)
	}
	return sets
}

// followTable puts each change in force at once, until ctx ends.
func (e *Enforcer) followTable(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-e.mirror.feed.Wake():
			_ = e.syncBans() // The firewall shows a failure in its status, and retries.
			e.Workers.Wake()
		}
	}
}

// syncBans writes the pending changes, which include the given prefixes. If another
// call took those and failed, they are tried again: a command must learn whether its own write worked.
func (e *Enforcer) syncBans(also ...netip.Prefix) error {
	m := &e.mirror
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failed && len(also) > 0 {
		m.feed.Add(also...)
	}
	changed, found := e.Table.Changes(m.feed)
	if len(changed) == 0 {
		return nil
	}
	now, running := time.Now(), latest{}
	for _, b := range found {
		if b.Running(now) {
			running.add(b.Prefix, b.Expires)
		}
	}
	var lifted []netip.Prefix
	for _, prefix := range changed {
		if _, ok := running[prefix]; !ok {
			lifted = append(lifted, prefix)
		}
	}
	err := m.firewall.Update(running.entries(), lifted)
	m.failed = err != nil
	return err
}

// syncAllowed puts a changed allow list in force.
func (e *Enforcer) syncAllowed() error {
	defer e.Workers.Sync()
	e.mirror.mu.Lock()
	defer e.mirror.mu.Unlock()
	return e.mirror.firewall.SetAllowed(e.allowedEntries(time.Now()))
}

// AddKnown gives a source a larger packet budget. If that fails, it keeps a
// stranger's until the firewall has repaired itself.
func (e *Enforcer) AddKnown(source netip.Prefix, until time.Time) {
	_ = e.mirror.firewall.AddKnown(kernel.Entry{Prefix: source, Expires: until})
}

// SetFlow starts or ends a QUIC flow's larger budget, and fails like AddKnown.
func (e *Enforcer) SetFlow(flow guard.Flow, proven bool) {
	if proven {
		_ = e.mirror.firewall.AddFlow(kernel.Flow(flow))
	} else {
		_ = e.mirror.firewall.RemoveFlow(kernel.Flow(flow))
	}
}

// LayerStatus describes the kernel layers.
func (e *Enforcer) LayerStatus() []kernel.LayerStatus { return e.mirror.firewall.Status() }

// Drops returns what XDP has dropped from each address since the last call.
func (e *Enforcer) Drops() (map[netip.Addr]uint64, error) { return e.mirror.firewall.Drops() }
