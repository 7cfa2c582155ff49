package kernel

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/bpf"
	"github.com/hv-edge/hv-edge/kernel/internal/claim"
	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

const checkInterval = 250 * time.Millisecond

var errClosed = errors.New("the firewall is closed")

// Firewall keeps the kernel layers equal to a ban table and an allow list.
// It is safe for concurrent use.
type Firewall struct {
	log *slog.Logger
	// status is the latest report, for readers that must not wait for mu.
	status atomic.Pointer[[]LayerStatus]
	// budgets is nil without XDP. It is set by Open, and has a lock of its own.
	budgets *bpf.Budgets
	// drops is likewise.
	drops func() (map[netip.Addr]uint64, error)
	// listing lets one list, or one long rewrite, be written at a time.
	// rewriting keeps Close away from the latter. They are taken in this order, and then mu.
	listing, rewriting sync.Mutex

	mu          sync.Mutex // guards the rest, and every call to a backend
	table       *table
	layers      []*layerState
	active      []*layerState
	claim       *claim.Claim
	observe     bool
	clientPorts []layer.PortRange
	closed      bool
}

// Update lifts the bans in remove, then adds those in put or gives them their
// new expiry, earlier or later. If it returns nil, every active layer has the
// change, even one that is being rewritten. After a failed write or with a full table,
// the change still stands and [Firewall.Run] retries it; an invalid prefix changes nothing.
func (f *Firewall) Update(put []Entry, remove []netip.Prefix) error {
	if err := validate(put, remove...); err != nil {
		return err
	}
	return f.modify(func() error {
		c, refused := f.table.update(put, remove, time.Now())
		err := f.write(c.apply)
		if refused > 0 {
			err = errors.Join(err, fmt.Errorf("kernel %w: no room for %d more beside %d bans", layer.ErrFull, refused, f.table.capacity))
		}
		return err
	})
}

// Hasten starts dropping a newly banned prefix in XDP, which takes microseconds.
// It never waits: during another write it does nothing. An [Firewall.Update] of
// that prefix must follow either way, and overrides it.
func (f *Firewall) Hasten(ban Entry) {
	if !ban.Prefix.IsValid() || !f.mu.TryLock() {
		return
	}
	defer f.mu.Unlock()
	prefix := canonical(ban.Prefix)
	if len(f.active) == 0 || len(f.table.bans) >= f.table.capacity {
		return
	}
	// An existing entry may last longer.
	now := time.Now()
	if expires, held := f.table.expiry(prefix, now); held && !expired(expires, now) {
		return
	}
	if first := f.active[0]; first.name == XDP {
		first.note(first.backend.Put([]Entry{{Prefix: prefix, Expires: ban.Expires}}))
	}
}

// SetAllowed replaces the allow list, which wins over every ban.
func (f *Firewall) SetAllowed(allowed []Entry) error {
	if err := validate(allowed); err != nil {
		return err
	}
	return f.modify(func() error {
		f.table.setAllowed(allowed)
		return f.write(func(l *layerState) error { return l.backend.SetAllowed(f.allowedIn(l)) })
	})
}

// SetObserve stops every layer from dropping anything, or lets them drop again.
// The bans stay loaded, and XDP counts what it would have dropped.
func (f *Firewall) SetObserve(observe bool) error {
	return f.modify(func() error {
		f.observe = observe
		return f.write(func(l *layerState) error {
			if l.name == XDP {
				return f.budgets.SetObserve(observe)
			}
			return l.backend.SetAllowed(f.allowedIn(l))
		})
	})
}

// allowedIn makes a layer that cannot observe allow everyone instead.
func (f *Firewall) allowedIn(l *layerState) []Entry {
	if f.observe && l.name != XDP {
		return []Entry{{Prefix: netip.PrefixFrom(netip.IPv4Unspecified(), 0)}, {Prefix: netip.PrefixFrom(netip.IPv6Unspecified(), 0)}}
	}
	return f.table.runningAllowed(time.Now())
}

// rulesOf is a layer's state without the bans.
func (f *Firewall) rulesOf(l *layerState) layer.State {
	return layer.State{Scope: f.table.scope, ClientPorts: f.clientPorts, Allowed: f.allowedIn(l)}
}

func (f *Firewall) stateOf(l *layerState) layer.State {
	state := f.rulesOf(l)
	state.Bans = f.table.dropped(time.Now())
	return state
}

// Run checks and repairs the layers until ctx ends or the Firewall is closed.
func (f *Firewall) Run(ctx context.Context) {
	for {
		// Otherwise SetList does this when it has finished.
		if f.listing.TryLock() {
			f.rewriteStale()
			f.listing.Unlock()
		}
		select {
		case <-ctx.Done():
			return
		// In step with the clock, like the daemon's other tasks, so that they share one wake-up.
		case <-time.After(checkInterval - time.Duration(time.Now().UnixNano())%checkInterval):
			if errors.Is(f.modify(f.check), errClosed) {
				return
			}
		}
	}
}

// Status describes all three layers. It never waits for a write or a repair.
func (f *Firewall) Status() []LayerStatus {
	if f.mu.TryLock() {
		for _, l := range f.active {
			l.readStats()
		}
		f.publish()
		f.mu.Unlock()
	}
	return slices.Clone(*f.status.Load())
}

// Drops returns how many packets XDP has dropped from each banned address since the last call, which is due
// twice a second. A flood's are estimated from a sample. It never waits for a write.
func (f *Firewall) Drops() (map[netip.Addr]uint64, error) {
	if f.drops == nil {
		return nil, nil
	}
	return f.drops()
}

// Close releases the layers and leaves the kernel enforcing.
func (f *Firewall) Close() error {
	f.rewriting.Lock()
	defer f.rewriting.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	var errs []error
	for _, l := range f.active {
		errs = append(errs, l.backend.Close())
		l.backend, l.unused = nil, errClosed.Error()
	}
	if f.claim != nil {
		errs = append(errs, f.claim.Release())
	}
	f.active, f.claim, f.closed = nil, nil, true
	f.publish()
	return errors.Join(errs...)
}

// modify runs edit under the lock, if there is a layer to keep up to date.
func (f *Firewall) modify(edit func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return errClosed
	}
	if len(f.active) == 0 {
		return nil
	}
	defer f.publish()
	return edit()
}

// write tells every layer of a change. A write can be the first to find
// damage, so it has failed only if the repair fails too.
func (f *Firewall) write(change func(*layerState) error) error {
	for _, l := range f.active {
		l.note(change(l))
	}
	return f.repairAll(change)
}

func (f *Firewall) check() error {
	now := time.Now()
	for _, l := range f.active {
		if now.Before(l.nextCheck) || l.unfinished() != nil {
			continue
		}
		l.nextCheck = now.Add(l.checkPause)
		l.note(l.backend.Check())
		// The counter in nftables is costly to read, so it is left to Status.
		if l.name != Nftables {
			l.readStats()
		}
	}
	f.table.sweep(now)
	return f.write(f.table.admitWaiting().apply)
}

func (f *Firewall) publish() {
	report := make([]LayerStatus, len(f.layers))
	for i, l := range f.layers {
		s := &report[i]
		*s = LayerStatus{
			Layer: l.name, Detail: l.unused, DroppedPackets: l.packets.total, DroppedBytes: l.bytes.total, Repairs: l.repairs,
			DroppedDatagrams: l.datagrams.total, DroppedSYNs: l.syns.total, WouldDrop: l.wouldDrop.total,
		}
		if l.backend == nil {
			continue
		}
		s.Active, s.Entries, s.Capacity = true, len(f.table.bans)+f.table.listed, f.table.capacity+f.table.listed
		switch {
		case l.fault != nil:
			s.Detail = l.fault.Error()
		case errors.Is(l.unfinished(), errLoading):
			s.Detail = errLoading.Error()
		case l.unfinished() != nil:
			s.Detail = fmt.Sprintf("being rewritten, and takes new bans meanwhile: %v", l.unfinished())
		case l.stats.Detached:
			s.Active, s.Detail = l.stats.AttachFailed, l.stats.Detail
		case len(f.table.waiting) > 0:
			s.Detail = fmt.Sprintf("%v: %d more waiting for room", layer.ErrFull, len(f.table.waiting))
		default:
			s.Healthy, s.Detail = true, l.stats.Detail
		}
	}
	f.status.Store(&report)
}
