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
}

func openMirror(now time.Time, config Config, listen []netip.AddrPort, table *bans.Table, spared *allow.List) (*mirror, error) {
	m := &mirror{table: table, spared: spared, feed: table.Follow()}
	m.scope = kernel.Scope{WholeHost: config.WholeHost, KeepOpen: config.KeepOpen}
	var guarded []netip.Addr
	for _, l := range listen {
		if !l.Addr().IsLoopback() {
			guarded = append(guarded, l.Addr())
			m.scope.Ports = append(m.scope.Ports, l.Port())
		}
	}
	slices.Sort(m.scope.Ports)
	m.scope.Ports = slices.Compact(m.scope.Ports)
	if len(guarded) == 0 {
		m.unused = "not needed: listening on loopback only"
		return m, nil
	}

	running := latest{}
	for _, b := range table.All() {
		if b.Running(now) {
			running.add(b.Prefix, b.Expires)
		}
	}
	var err error
	m.firewall, err = kernel.Open(kernel.Options{
		Layers: config.Layers, Addrs: guarded, Scope: m.scope, PinDir: config.PinDir, Logger: config.Logger,
		Capacity: config.Host.AutoBans + config.Host.ManualBans + config.Host.ListEntries,
	}, running.entries(), m.allowed(now))
	if err != nil {
		return nil, err
	}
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

// syncBans writes the pending changes, and the given prefixes even if another
// call has just done so: a command must learn whether its own write worked.
func (m *mirror) syncBans(also ...netip.Prefix) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(also) > 0 {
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
	return m.firewall.Update(running.entries(), lifted)
}

func (m *mirror) syncAllowed() error {
	if m.firewall == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.firewall.SetAllowed(m.allowed(time.Now()))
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

// enforcedBy names the layers that hold every ban. The check at accept always does.
func enforcedBy(layers []kernel.LayerStatus) []string {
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
