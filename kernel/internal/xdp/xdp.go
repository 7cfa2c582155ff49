// Package xdp writes the ban table to the XDP program, on every interface
// that receives for a guarded address.
//
// Each Open loads a new program with new maps. The links of an earlier run keep
// their old program until the first Sync has filled the maps, and then change
// over in one step. A restart, an upgrade and a new capacity all go this way.
package xdp

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/bpf"
	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

var errNotSynced = errors.New("XDP has not been given the ban table yet")

// Options configure [Open].
type Options struct {
	// PinDir is a folder of a BPF file system, and is made if missing. Anywhere
	// else, the program runs unpinned and stops dropping when it is closed.
	PinDir string
	// Addrs are the guarded addresses. An unspecified address stands for every
	// interface with an address that is not loopback.
	Addrs []netip.Addr
	// Capacity is the number of bans that fit. Zero means 262,144.
	Capacity int
	// Overflow, Hosts4, Hosts6 and Spare4 are as in [bpf.Options].
	Overflow, Hosts4, Hosts6, Spare4 int
	Sizes                            bpf.Sizes
	// Rates and Observe are in force from the first Sync.
	Rates   bpf.Rates
	Observe bool
}

// Backend is the XDP layer. Once open, it needs no capability but CAP_NET_ADMIN.
type Backend struct {
	// Filter's Budgets may be used during any other call.
	Filter      *bpf.Filter
	attachments *attachments
	pins        pinFolder
	synced      bool
}

// Open loads the program, for the caller's network namespace. Call Sync next, which attaches it.
// That no interface takes it is no error: Stats says so.
func Open(opts Options) (*Backend, error) {
	namespace, err := namespaceCookie()
	if err != nil {
		return nil, err
	}
	b := &Backend{pins: makePinFolder(opts.PinDir, namespace)}
	b.Filter, err = bpf.Load(bpf.Options{
		Capacity: opts.Capacity, Overflow: opts.Overflow, Hosts4: opts.Hosts4, Hosts6: opts.Hosts6, Spare4: opts.Spare4,
		Sizes: opts.Sizes, PinDir: b.pins.path,
	})
	if err != nil {
		b.pins.removeIfEmpty()
		return nil, err
	}
	if err = errors.Join(b.Filter.Budgets().SetRates(opts.Rates), b.Filter.Budgets().SetObserve(opts.Observe)); err == nil {
		b.attachments, err = openAttachments(b.Filter.Program(), opts.Addrs, b.pins, namespace)
	}
	if err != nil {
		b.pins.removeIfEmpty()
		return nil, errors.Join(err, b.Filter.Close())
	}
	return b, nil
}

// Sync writes the state, and then puts the program on the right interfaces.
func (b *Backend) Sync(state layer.State) error {
	if err := b.writeRules(state); err != nil {
		return err
	}
	// A full table still goes into force: the earlier one can take no new ban.
	full := b.Filter.Replace(bansOf(state))
	if full != nil && !errors.Is(full, layer.ErrFull) {
		return full
	}
	err := errors.Join(b.Filter.Pin(), b.attachments.repair())
	if !b.synced && err == nil {
		err = b.attachments.leaveUnguarded()
	}
	b.synced = true
	// A failure to attach is reported first, so that it is not mistaken for a full table.
	return cmp.Or(err, full)
}

// Inherited reports that an earlier run's program is still dropping.
func (b *Backend) Inherited() bool { return !b.synced && len(b.attachments.links) > 0 }

// Restore implements [layer.Backend].
func (b *Backend) Restore(state layer.State) error {
	return errors.Join(b.writeRules(state), b.attachments.repair())
}

func (b *Backend) writeRules(state layer.State) error {
	if err := b.Filter.SetAllowed(pairs(state.Allowed)); err != nil {
		return err
	}
	if err := errors.Join(b.Filter.Budgets().SetPorts(state.Scope.Ports), b.Filter.Budgets().Repair()); err != nil {
		return err
	}
	var clientPorts []uint16
	for _, r := range state.ClientPorts {
		for port := int(r.First); port <= int(r.Last); port++ {
			clientPorts = append(clientPorts, uint16(port))
		}
	}
	b.Filter.PassReplies(clientPorts)
	if state.Scope.WholeHost {
		b.Filter.CoverHost(state.Scope.KeepOpen)
	} else {
		b.Filter.CoverPorts(state.Scope.Ports)
	}
	return nil
}

// bansOf ends with what has changed meanwhile. A lifted ban is one that has expired.
func bansOf(state layer.State) iter.Seq2[netip.Prefix, time.Time] {
	return func(yield func(netip.Prefix, time.Time) bool) {
		for batch := range state.Batches() {
			for _, e := range batch {
				if !yield(e.Prefix, e.Expires) {
					return
				}
			}
		}
		changed, lifted := state.Changes()
		for _, prefix := range lifted {
			changed = append(changed, layer.Entry{Prefix: prefix, Expires: time.Unix(0, 0)})
		}
		pairs(changed)(yield)
	}
}

// Put adds bans, or gives existing ones a new expiry.
func (b *Backend) Put(bans []layer.Entry) error {
	if !b.synced {
		return errNotSynced
	}
	return b.Filter.Put(pairs(bans))
}

// Delete removes bans.
func (b *Backend) Delete(prefixes []netip.Prefix) error {
	if !b.synced {
		return errNotSynced
	}
	for _, p := range prefixes {
		if err := b.Filter.Delete(p); err != nil {
			return err
		}
	}
	return nil
}

// SetAllowed replaces the allow list.
func (b *Backend) SetAllowed(allowed []layer.Entry) error {
	if !b.synced {
		return errNotSynced
	}
	return b.Filter.SetAllowed(pairs(allowed))
}

// Check frees the room of expired bans, follows the interfaces and retries failed
// attachments. It reports maps and links that were changed from outside, and lost pins.
func (b *Backend) Check() error {
	if !b.synced {
		return errNotSynced
	}
	return errors.Join(b.Filter.Check(), b.Filter.Budgets().Check(), b.attachments.check())
}

// Stats counts whole frames. The counts outlast a restart when they are pinned.
func (b *Backend) Stats() (layer.Stats, error) {
	counters, err := b.Filter.Counters()
	if err != nil {
		return layer.Stats{}, err
	}
	attached, failed := b.attachments.coverage()
	detail, detached := b.attachments.describe(), !attached
	if detached {
		detail = "waiting for an interface: " + detail
	} else if b.pins.whyNot != nil {
		detail += fmt.Sprintf("; not pinned, so it stops with the daemon: %v", b.pins.whyNot)
	}
	return layer.Stats{
		Detail: detail, Detached: detached, AttachFailed: detached && failed,
		DroppedPackets: counters.Dropped, DroppedBytes: counters.DroppedBytes,
		DroppedDatagrams: counters.DroppedDatagrams, DroppedSYNs: counters.DroppedSYNs, WouldDrop: counters.WouldDrop,
	}, nil
}

// Close releases the descriptors. A pinned program keeps dropping.
func (b *Backend) Close() error {
	b.synced = false
	return errors.Join(b.attachments.close(), b.Filter.Close())
}

func pairs(entries []layer.Entry) iter.Seq2[netip.Prefix, time.Time] {
	return func(yield func(netip.Prefix, time.Time) bool) {
		for _, entry := range entries {
			if !yield(entry.Prefix, entry.Expires) {
				return
			}
		}
	}
}
