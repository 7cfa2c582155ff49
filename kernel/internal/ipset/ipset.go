// Package ipset writes the ban table to ipsets, which rules in iptables'
// raw table consult. Bans travel over netlink; only the rules need a subprocess.
package ipset

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// Backend is the ipset layer. Sync or Resume must be its first call.
type Backend struct {
	conn          conn
	capacity      int
	families      []*family
	bans, allowed []*set
	// rules holds each family's rules as written, with the counters last read.
	rules map[*family]listing
}

// Open connects to ipset in the caller's network namespace, and changes nothing.
func Open(capacity int) (*Backend, error) {
	b, err := dial()
	if err != nil {
		return nil, err
	}
	b.capacity = capacity
	if _, err := b.conn.sizes(); err != nil {
		return nil, errors.Join(fmt.Errorf("ipset is not available: %w", err), b.Close())
	}
	for _, f := range b.families {
		if _, err := f.list(); err != nil {
			return nil, errors.Join(err, b.Close())
		}
	}
	return b, nil
}

func dial() (*Backend, error) {
	socket, err := nfnetlink.Dial()
	if err != nil {
		return nil, err
	}
	b := &Backend{conn: conn{socket}, families: families(), rules: map[*family]listing{}}
	for _, f := range b.families {
		pair := func(list string) []*set {
			name := "hv_edge_" + list + "_v" + f.version
			return []*set{{name: name, family: f}, {name: name + "_all", family: f, everyone: true}}
		}
		b.bans, b.allowed = append(b.bans, pair("banned")...), append(b.allowed, pair("allowed")...)
	}
	return b, nil
}

// Sync swaps in new sets, then rewrites the rules.
func (b *Backend) Sync(state layer.State) error {
	if err := errors.Join(b.SetAllowed(state.Allowed), b.replace(b.bans, spareBans, state)); err != nil {
		return err
	}
	return b.installRules(state)
}

// Resume implements [layer.Resumer].
func (b *Backend) Resume(state layer.State) (kept bool, err error) {
	existing, err := b.conn.sizes()
	if err != nil {
		return false, err
	}
	for _, s := range b.bans {
		s.held, kept = map[netip.Prefix]time.Time{}, kept || existing[s.name] > 0
	}
	return kept, b.Restore(state)
}

// Restore implements [layer.Backend].
func (b *Backend) Restore(state layer.State) error {
	existing, err := b.conn.sizes()
	if err != nil {
		return err
	}
	for _, s := range b.bans {
		if _, ok := existing[s.name]; !ok {
			err = errors.Join(err, b.conn.create(s.name, s.family.id, 0, 2*b.capacity))
		}
	}
	if err := errors.Join(err, b.SetAllowed(state.Allowed)); err != nil {
		return err
	}
	return b.installRules(state)
}

func (b *Backend) installRules(state layer.State) error {
	for _, f := range b.families {
		written, err := f.install(f.rules(state, b.allowed, b.bans))
		if err != nil {
			return err
		}
		b.rules[f] = written
	}
	return nil
}

func (b *Backend) replace(sets []*set, spare string, contents layer.State) error {
	for _, s := range sets {
		if err := s.replace(b.conn, spare, contents, b.capacity); err != nil {
			return err
		}
	}
	return nil
}

// SetAllowed implements [layer.Backend].
func (b *Backend) SetAllowed(allowed []layer.Entry) error {
	return b.replace(b.allowed, spareAllowed, layer.State{Bans: allowed})
}

// Put implements [layer.Backend].
func (b *Backend) Put(bans []layer.Entry) (err error) {
	for _, s := range b.bans {
		err = errors.Join(err, s.put(b.conn, bans))
	}
	return err
}

// Delete implements [layer.Backend].
func (b *Backend) Delete(prefixes []netip.Prefix) (err error) {
	entries := layer.Entries(prefixes)
	for _, s := range b.bans {
		err = errors.Join(err, s.remove(b.conn, entries))
	}
	return err
}

// Check compares the rules and the sets, reads the counters, and renews long bans.
func (b *Backend) Check() error {
	for _, f := range b.families {
		found, err := f.list()
		if err != nil {
			return err
		}
		if found.jumps == 0 || !slices.Equal(found.rules, b.rules[f].rules) {
			return fmt.Errorf("another program changed the %s rules", f.program)
		}
		b.rules[f] = found
	}
	sizes, err := b.conn.sizes()
	if err != nil {
		return err
	}
	for _, s := range slices.Concat(b.allowed, b.bans) {
		if err := s.check(b.conn, sizes[s.name]); err != nil {
			return err
		}
	}
	return nil
}

// Stats gives the counters as of the last Check.
func (b *Backend) Stats() (layer.Stats, error) {
	stats := layer.Stats{Detail: "iptables chain " + scopeChain + " (raw table)"}
	for _, l := range b.rules {
		stats.DroppedPackets += l.packets
		stats.DroppedBytes += l.bytes
	}
	return stats, nil
}

// Close implements [layer.Backend].
func (b *Backend) Close() error { return b.conn.Close() }

// Cleanup removes our rules and sets. Where there is no set of ours, no rule
// can be using one, and iptables need not be installed.
func Cleanup() (removed []string, err error) {
	b, err := dial()
	if err != nil {
		return nil, err
	}
	defer b.Close()
	existing, err := b.conn.sizes()
	if errors.Is(err, unix.EINVAL) {
		return nil, nil // the kernel has no ipset
	}
	ours := slices.DeleteFunc(slices.Concat(b.bans, b.allowed, []*set{{name: spareBans}, {name: spareAllowed}}), func(s *set) bool {
		_, ok := existing[s.name]
		return !ok
	})
	if len(ours) == 0 {
		return nil, err
	}
	for _, f := range b.families {
		if found, failure := f.uninstall(); failure != nil {
			err = errors.Join(err, failure)
		} else if found {
			removed = append(removed, f.program+" chain "+scopeChain)
		}
	}
	for _, s := range ours {
		if failure := b.conn.destroy(s.name); failure != nil {
			// A set that a rule still uses can at least stop matching.
			err = errors.Join(err, failure, b.conn.flush(s.name))
		} else {
			removed = append(removed, "ipset "+s.name)
		}
	}
	return removed, err
}
