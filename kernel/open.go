package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/bpf"
	"github.com/hv-edge/hv-edge/kernel/internal/claim"
	"github.com/hv-edge/hv-edge/kernel/internal/layer"
	"github.com/hv-edge/hv-edge/kernel/internal/xdp"
)

// longList is the most entries that are written in Open even with DeferList, which takes about a tenth of a second.
const longList = 50_000

// errLoading takes the place of damage in a layer that has yet to be given the list.
var errLoading = errors.New("loading the lists, and takes new bans meanwhile")

// Open puts the bans and the allow list in force, in place of whatever an
// earlier run left, without a gap. Layers that are no longer used are cleared.
//
// A layer named in the options that cannot work is an error. With nil Layers,
// Open takes what works, possibly nothing, and Status gives the reasons.
// XDP that no interface takes yet is no error: [Firewall.Run] attaches it later.
// Afterwards the Firewall needs only CAP_NET_ADMIN, and CAP_NET_RAW for ipset.
func Open(o Options, bans, allowed []Entry) (*Firewall, error) {
	return open(drivers, o, bans, allowed)
}

func open(drivers []driver, o Options, bans, allowed []Entry) (*Firewall, error) {
	if err := errors.Join(o.validate(), validate(bans), validate(allowed)); err != nil {
		return nil, err
	}
	o.Capacity = cmp.Or(o.Capacity, defaultCapacity)
	f := &Firewall{log: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)), table: newTable(o.Scope, o.Capacity), observe: o.Observe}
	for _, d := range drivers {
		f.layers = append(f.layers, &layerState{driver: d, unused: "not selected", logged: rate.Sometimes{First: 5, Interval: time.Minute}})
	}
	defer f.publish()

	var err error
	if o.List != nil {
		f.table.list = o.List
		if o.listed, err = measure(o.List); err != nil {
			return nil, err
		}
		f.table.listed = o.listed.entries
	}
	if f.claim, err = claim.Take(); err != nil {
		if len(o.Layers) > 0 {
			return nil, fmt.Errorf("%s: %w", o.Layers[0], err)
		}
		if o.Layers == nil {
			for _, l := range f.layers {
				l.unused = err.Error()
			}
		}
		return f, nil
	}

	if o.Scope.WholeHost {
		if f.clientPorts, err = readClientPorts(f.table.scope.Ports); err != nil {
			return nil, errors.Join(err, f.Close())
		}
	}
	f.table.update(bans, nil, time.Now())
	f.table.setAllowed(allowed)
	if err := f.startLayers(o); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	// Only now, so that a change of layers leaves no gap.
	f.clearUnused(o.PinDir)
	if len(f.active) == 0 {
		err, f.claim = f.claim.Release(), nil
	}
	return f, err
}

func (o Options) validate() error {
	for _, name := range o.Layers {
		if !slices.Contains([]Layer{XDP, Nftables, Ipset}, name) {
			return fmt.Errorf("unknown kernel layer %q: use %s, %s or %s", name, XDP, Nftables, Ipset)
		}
	}
	if o.Capacity < 0 || o.Capacity > maxCapacity {
		return fmt.Errorf("a capacity of %d bans is not between 1 and %d", o.Capacity, maxCapacity)
	}
	return errors.Join(bpf.Rates(o.Budgets).Validate(), o.budgetSizes().Validate())
}

func (f *Firewall) startLayers(o Options) error {
	auto, order := o.Layers == nil, f.layers
	o.DeferList = o.DeferList && f.table.listed > longList
	if o.DeferList {
		// XDP comes last, since it must know whether another layer has kept the list.
		order = slices.Concat(order[1:], order[:1])
	}
	for _, l := range order {
		if !auto && !slices.Contains(o.Layers, l.name) {
			continue
		}
		if auto && slices.ContainsFunc(f.active, func(a *layerState) bool { return a.name == l.fallbackFor }) {
			l.unused = fmt.Sprintf("not needed beside %s", l.fallbackFor)
			continue
		}
		if err := f.start(l, o); err != nil {
			if !auto {
				return fmt.Errorf("%s: %w", l.name, err)
			}
			l.unused = err.Error()
		}
	}
	f.active = slices.DeleteFunc(slices.Clone(f.layers), func(l *layerState) bool { return l.backend == nil })
	return nil
}

func (f *Firewall) start(l *layerState, o Options) error {
	m, err := l.open(o)
	if err != nil {
		return err
	}
	if o.DeferList && f.resume(l, m) {
		l.stale = errLoading
	} else if err := m.Sync(f.stateOf(l)); err != nil {
		return errors.Join(err, m.Close())
	}
	l.backend = m
	if x, ok := m.(*xdp.Backend); ok {
		f.budgets, f.drops = x.Filter.Budgets(), x.Filter.Drops
	}
	l.readStats()
	f.active = append(f.active, l)
	return nil
}

// resume starts a layer with the bans alone, unless that would leave a gap. A failure is left for Sync to meet.
func (f *Firewall) resume(l *layerState, m layer.Backend) (resumed bool) {
	covered := slices.ContainsFunc(f.active, func(other *layerState) bool { return other.keptList })
	state, now := f.rulesOf(l), time.Now()
	var bans change
	for prefix := range f.table.bans {
		f.table.include(&bans, prefix, now)
	}
	if x, ok := m.(*xdp.Backend); ok {
		state.Bans = bans.put
		return (covered || !x.Inherited()) && m.Sync(state) == nil
	}
	resumer, ok := m.(layer.Resumer)
	if !ok {
		return false
	}
	kept, err := resumer.Resume(state)
	l.keptList = kept
	return err == nil && m.Put(bans.put) == nil
}

// clearUnused removes state that nobody would keep up to date.
func (f *Firewall) clearUnused(pinDir string) {
	for _, l := range f.layers {
		if l.backend != nil {
			continue
		}
		removed, err := l.cleanup(pinDir)
		if len(removed) > 0 {
			f.log.Info("cleared a kernel layer that is not in use", "layer", l.name, "removed", removed)
		}
		if err != nil {
			l.unused += fmt.Sprintf("; an earlier run's bans may remain: %v", err)
			f.log.Warn("cannot clear a kernel layer that is not in use", "layer", l.name, "error", err)
		}
	}
}

// Cleanup removes every layer's state from this network namespace, and says
// what it removed. It refuses while a Firewall enforces there.
func Cleanup(pinDir string) (removed []string, err error) {
	held, err := claim.Take()
	if errors.Is(err, claim.ErrTaken) {
		return nil, fmt.Errorf("%w: stop it first", err)
	}
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, d := range drivers {
		gone, err := d.cleanup(pinDir)
		removed = append(removed, gone...)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", d.name, err))
		}
	}
	return removed, errors.Join(append(errs, held.Release())...)
}
