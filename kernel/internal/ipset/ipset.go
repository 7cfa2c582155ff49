// Package ipset mirrors the ban table into ipsets, which rules in iptables'
// raw table consult. Bans travel over netlink; only the rules need a subprocess.
package ipset

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/mirror"
	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// Mirror is the ipset layer. Sync must be its first call.
type Mirror struct {
	conn          conn
	capacity      int
	families      []*family
	bans, allowed []*set
	// rules holds each family's rules as written, with the counters last read.
	rules map[*family]listing
}

// Open connects to ipset in the caller's network namespace, and changes nothing.
func Open(capacity int) (*Mirror, error) {
	m, err := dial()
	if err != nil {
		return nil, err
	}
	m.capacity = capacity
	if _, err := m.conn.sizes(); err != nil {
		return nil, errors.Join(fmt.Errorf("ipset is not available: %w", err), m.Close())
	}
	for _, f := range m.families {
		if _, err := f.list(); err != nil {
			return nil, errors.Join(err, m.Close())
		}
	}
	return m, nil
}

func dial() (*Mirror, error) {
	socket, err := nfnetlink.Dial()
	if err != nil {
		return nil, err
	}
	m := &Mirror{conn: conn{socket}, families: families(), rules: map[*family]listing{}}
	for _, f := range m.families {
		pair := func(list string) []*set {
			name := "hv_edge_" + list + "_v" + f.version
			return []*set{{name: name, family: f}, {name: name + "_all", family: f, everyone: true}}
		}
		m.bans, m.allowed = append(m.bans, pair("banned")...), append(m.allowed, pair("allowed")...)
	}
	return m, nil
}

// Sync swaps in new sets, then rewrites the rules.
func (m *Mirror) Sync(state mirror.State) error {
	if err := errors.Join(m.SetAllowed(state.Allowed), m.replace(m.bans, state.Bans)); err != nil {
		return err
	}
	for _, f := range m.families {
		written, err := f.install(f.rules(state.Scope, m.allowed, m.bans))
		if err != nil {
			return err
		}
		m.rules[f] = written
	}
	return nil
}

func (m *Mirror) replace(sets []*set, entries []mirror.Entry) error {
	for _, s := range sets {
		if err := s.replace(m.conn, entries, m.capacity); err != nil {
			return err
		}
	}
	return nil
}

// SetAllowed implements [mirror.Mirror].
func (m *Mirror) SetAllowed(allowed []mirror.Entry) error { return m.replace(m.allowed, allowed) }

// Put implements [mirror.Mirror].
func (m *Mirror) Put(bans []mirror.Entry) (err error) {
	for _, s := range m.bans {
		err = errors.Join(err, s.put(m.conn, bans))
	}
	return err
}

// Delete implements [mirror.Mirror].
func (m *Mirror) Delete(prefixes []netip.Prefix) (err error) {
	entries := make([]mirror.Entry, len(prefixes))
	for i, prefix := range prefixes {
		entries[i].Prefix = prefix
	}
	for _, s := range m.bans {
		err = errors.Join(err, s.remove(m.conn, entries))
	}
	return err
}

// Check compares the rules and the sets, reads the counters, and renews long bans.
func (m *Mirror) Check() error {
	for _, f := range m.families {
		found, err := f.list()
		if err != nil {
			return err
		}
		if found.jumps == 0 || !slices.Equal(found.rules, m.rules[f].rules) {
			return fmt.Errorf("another program changed the %s rules", f.program)
		}
		m.rules[f] = found
	}
	sizes, err := m.conn.sizes()
	if err != nil {
		return err
	}
	for _, s := range slices.Concat(m.allowed, m.bans) {
		if err := s.check(m.conn, sizes[s.name]); err != nil {
			return err
		}
	}
	return nil
}

// Bans gives no expiry further off than 24.8 days, since the kernel holds none.
func (m *Mirror) Bans() (bans []mirror.Entry, err error) {
	for _, s := range m.bans {
		entries, err := s.read(m.conn)
		if err != nil {
			return nil, err
		}
		bans = append(bans, entries...)
	}
	return bans, nil
}

// Stats gives the counters as of the last Check.
func (m *Mirror) Stats() (mirror.Stats, error) {
	stats := mirror.Stats{Detail: "iptables chain " + scopeChain + " (raw table)"}
	for _, l := range m.rules {
		stats.DroppedPackets += l.packets
		stats.DroppedBytes += l.bytes
	}
	return stats, nil
}

// Close implements [mirror.Mirror].
func (m *Mirror) Close() error { return m.conn.Close() }

// Cleanup removes our rules and sets. Where there is no set of ours, no rule
// can be using one, and iptables need not be installed.
func Cleanup() (removed []string, err error) {
	m, err := dial()
	if err != nil {
		return nil, err
	}
	defer m.Close()
	existing, err := m.conn.sizes()
	if errors.Is(err, unix.EINVAL) {
		return nil, nil // the kernel has no ipset
	}
	ours := slices.DeleteFunc(slices.Concat(m.bans, m.allowed, []*set{{name: spareSet}}), func(s *set) bool {
		_, ok := existing[s.name]
		return !ok
	})
	if len(ours) == 0 {
		return nil, err
	}
	for _, f := range m.families {
		if found, failure := f.uninstall(); failure != nil {
			err = errors.Join(err, failure)
		} else if found {
			removed = append(removed, f.program+" chain "+scopeChain)
		}
	}
	for _, s := range ours {
		if failure := m.conn.destroy(s.name); failure != nil {
			// A set that a rule still uses can at least stop matching.
			err = errors.Join(err, failure, m.conn.flush(s.name))
		} else {
			removed = append(removed, "ipset "+s.name)
		}
	}
	return removed, err
}
