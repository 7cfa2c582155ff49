// Package xdp mirrors the ban table into the XDP program, on every interface
// that carries a guarded address.
//
// Each Open loads a new program with new maps. The links of an earlier run keep
// their old program until the first Sync has filled the maps, and then change
// over in one step. A restart, an upgrade and a new capacity all go this way.
package xdp

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/bpf"
	"github.com/hv-edge/hv-edge/kernel/internal/mirror"
)

var errNotSynced = errors.New("XDP has not been given the ban table yet")

// Options configure [Open].
type Options struct {
	// PinDir is a folder of a BPF file system, and is made if missing. Anywhere
	// else, the mirror runs unpinned and stops dropping when it is closed.
	PinDir string
	// Addrs are the guarded addresses. An unspecified address stands for every
	// interface with an address that is not loopback.
	Addrs []netip.Addr
	// Capacity is the number of bans that fit. Zero means 262,144.
	Capacity int
	// Overflow, Hosts4 and Hosts6 are as in [bpf.Options].
	Overflow, Hosts4, Hosts6 int
	Sizes                    bpf.Sizes
	// Rates and Observe are in force from the first Sync.
	Rates   bpf.Rates
	Observe bool
}

// Mirror is the XDP layer. Once open, it needs no capability but CAP_NET_ADMIN.
type Mirror struct {
	filter *bpf.Filter
	hooks  *hooks
	pins   pinFolder
	synced bool
}

var _ mirror.Mirror = (*Mirror)(nil)

// Open loads the program and attaches it in the caller's network namespace.
// That no interface takes it is no error: Stats says so. Call Sync next.
func Open(opts Options) (*Mirror, error) {
	namespace, err := namespaceCookie()
	if err != nil {
		return nil, err
	}
	m := &Mirror{pins: makePinFolder(opts.PinDir, namespace)}
	m.filter, err = bpf.Load(bpf.Options{
		Capacity: opts.Capacity, Overflow: opts.Overflow, Hosts4: opts.Hosts4, Hosts6: opts.Hosts6, Sizes: opts.Sizes, PinDir: m.pins.path,
	})
	if err != nil {
		m.pins.removeIfEmpty()
		return nil, err
	}
	if err = errors.Join(m.Budgets().SetRates(opts.Rates), m.Budgets().SetObserve(opts.Observe)); err == nil {
		m.hooks, err = openHooks(m.filter.Program(), opts.Addrs, m.pins, namespace)
	}
	if err != nil {
		m.pins.removeIfEmpty()
		return nil, errors.Join(err, m.filter.Close())
	}
	return m, nil
}

// Budgets returns the packet budgets, which may be used during any other call.
func (m *Mirror) Budgets() *bpf.Budgets { return m.filter.Budgets() }

// Sync writes the state, and then puts the program on the right interfaces.
func (m *Mirror) Sync(state mirror.State) error {
	if err := m.filter.SetAllowed(pairs(state.Allowed)); err != nil {
		return translate(err)
	}
	if err := errors.Join(m.Budgets().SetPorts(state.Scope.Ports), m.Budgets().Repair()); err != nil {
		return err
	}
	if state.Scope.WholeHost {
		m.filter.CoverHost(state.Scope.KeepOpen)
	} else {
		m.filter.CoverPorts(state.Scope.Ports)
	}
	// A full table still goes into force: the earlier one can take no new ban.
	err := translate(m.filter.Replace(pairs(state.Bans)))
	if err != nil && !errors.Is(err, mirror.ErrFull) {
		return err
	}
	m.synced = true
	// Trouble with the hooks comes first, lest it be taken for a mere full table.
	if err := errors.Join(m.filter.Pin(), m.hooks.reconcile()); err != nil {
		return err
	}
	return err
}

// Put adds bans, or gives existing ones a new expiry.
func (m *Mirror) Put(bans []mirror.Entry) error {
	if !m.synced {
		return errNotSynced
	}
	return translate(m.filter.Put(pairs(bans)))
}

// Delete removes bans.
func (m *Mirror) Delete(prefixes []netip.Prefix) error {
	if !m.synced {
		return errNotSynced
	}
	for _, p := range prefixes {
		if err := m.filter.Delete(p); err != nil {
			return err
		}
	}
	return nil
}

// SetAllowed replaces the allow list.
func (m *Mirror) SetAllowed(allowed []mirror.Entry) error {
	if !m.synced {
		return errNotSynced
	}
	return translate(m.filter.SetAllowed(pairs(allowed)))
}

// Check frees the room of expired bans, and retries failed attachments. It reports
// maps that were changed from outside, lost pins, and interfaces that should gain or lose the program.
func (m *Mirror) Check() error {
	if !m.synced {
		return errNotSynced
	}
	return errors.Join(m.filter.Check(), m.Budgets().Check(), m.hooks.check())
}

// Bans reads the running bans back from the kernel.
func (m *Mirror) Bans() ([]mirror.Entry, error) {
	if !m.synced {
		return nil, errNotSynced
	}
	var bans []mirror.Entry
	err := m.filter.Bans(func(p netip.Prefix, expires time.Time) {
		bans = append(bans, mirror.Entry{Prefix: p, Expires: expires})
	})
	return bans, err
}

// Stats counts whole frames. The counts outlast a restart when they are pinned.
func (m *Mirror) Stats() (mirror.Stats, error) {
	counters, err := m.filter.Counters()
	if err != nil {
		return mirror.Stats{}, err
	}
	detail, unhooked := m.hooks.describe(), !m.hooks.isAnywhere()
	if unhooked {
		detail = "waiting for an interface: " + detail
	} else if m.pins.whyNot != nil {
		detail += fmt.Sprintf("; not pinned, so it stops with the daemon: %v", m.pins.whyNot)
	}
	return mirror.Stats{
		Detail: detail, Unhooked: unhooked, Refused: unhooked && len(m.hooks.refusals) > 0,
		DroppedPackets: counters.Dropped, DroppedBytes: counters.DroppedBytes,
		DroppedDatagrams: counters.DroppedDatagrams, DroppedSYNs: counters.DroppedSYNs, WouldDrop: counters.WouldDrop,
	}, nil
}

// Close releases the descriptors. A pinned program keeps dropping.
func (m *Mirror) Close() error {
	m.synced = false
	return errors.Join(m.hooks.close(), m.filter.Close())
}

func pairs(entries []mirror.Entry) iter.Seq2[netip.Prefix, time.Time] {
	return func(yield func(netip.Prefix, time.Time) bool) {
		for _, entry := range entries {
			if !yield(entry.Prefix, entry.Expires) {
				return
			}
		}
	}
}

// fullError gives the filter's message the identity that callers look for.
type fullError struct{ error }

func (fullError) Unwrap() error { return mirror.ErrFull }

func translate(err error) error {
	if errors.Is(err, bpf.ErrFull) {
		return fullError{err}
	}
	return err
}
