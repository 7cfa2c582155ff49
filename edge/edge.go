// Package edge decides who gets in. It owns the listeners, counts connections
// before TLS, keeps the ban table and mirrors it into the kernel, and passes what
// is left to an http.Handler.
//
// That handler reports on each request in the response header Hv-Verdict:
//
//	paid                 the request carried fresh, valid work
//	bad; reason="..."    the request was abuse, and adds to its source's score
//	ban; reason="..."    ban the source now, on the next rung of its ladder
package edge

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/datagram"
	"github.com/hv-edge/hv-edge/edge/internal/front"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/journal"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/proxy"
	"github.com/hv-edge/hv-edge/edge/internal/store"
	"github.com/hv-edge/hv-edge/edge/internal/watch"
	"github.com/hv-edge/hv-edge/kernel"
)

// Edge is safe for concurrent use.
type Edge struct {
	config       Config
	started      time.Time
	notes        atomic.Pointer[[]string]
	limits       *limits.Live
	certificates *certs.Source
	reloading    sync.Mutex
	problems     *problems
	addrs        []netip.AddrPort

	table     *bans.Table
	guard     *guard.Guard
	journal   *journal.Journal
	front     *front.Server
	lists     *lists
	saver     *saver
	mirror    *mirror
	datagrams *datagram.Guard
	watcher   *watch.Watcher
	// sharing is nil unless bans are shared with other hosts.
	sharing *sharing
	modes   modes
	rates   rates
}

// Open binds the listeners, loads the stored bans and puts them in force. It
// does everything that needs more privilege than CAP_NET_ADMIN.
func Open(config Config) (_ *Edge, err error) {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	now := time.Now()
	e := &Edge{config: config, started: now, problems: &problems{log: config.Logger}}
	defer func() {
		if err != nil {
			err = errors.Join(err, e.Close())
		}
	}()
	notes, err := fitToMachine(&e.config.Host, config.Proxying)
	if err != nil {
		return nil, err
	}
	host := e.config.Host
	e.notes.Store(&notes)
	e.limits = limits.NewLive(host, config.Limits, config.Networks)
	mode, err := parseMode(cmp.Or(config.Mode, control.Normal))
	if err != nil {
		return nil, err
	}

	db, stored, err := store.Open(filepath.Join(config.StateDir, "bans.db"), now, thisBoot(now))
	if err != nil {
		return nil, err
	}
	e.problems.set("damage", stored.Damage)
	e.table = bans.NewTable(host, stored.Bans)
	e.saver = &saver{store: db, table: e.table, feed: e.table.Follow(), problems: e.problems}
	e.table.Sweep(now)
	if e.lists, err = e.openLists(now, db, stored.Allowed); err != nil {
		return nil, err
	}
	if e.certificates, err = certs.Open(config.TLS, config.StateDir, namedAddrs(config.Listen)); err != nil {
		return nil, err
	}

	e.journal = journal.New(now, host)
	e.guard = guard.New(guard.Config{
		Limits: e.limits, Bans: e.table, Allow: &e.lists.spared, Start: now, OnBan: e.recordBan,
		OnKnown: func(source netip.Prefix, until time.Time) { e.mirror.addKnown(source, until) },
	})
	if e.sharing, err = e.openSharing(now, db, stored.Shared); err != nil {
		return nil, err
	}
	e.sharing.setObserving(mode == guard.Observe)
	e.guard.SetMode(mode)
	e.modes.standing = mode
	e.datagrams, e.watcher = datagram.New(now, e.limits, e.guard), watch.New(e.guard, e.journal)
	e.front = front.New(front.Config{
		Limits: e.limits, Guard: e.guard, Datagrams: e.datagrams, Journal: e.journal, Certificates: e.certificates, Logger: config.Logger,
		HTTP3: config.HTTP3 && !config.ProxyProtocol, ProxyProtocol: config.ProxyProtocol, ForwardedFor: config.ForwardedFor,
		OnFlow: func(flow datagram.Flow, proven bool) { e.mirror.setFlow(kernel.Flow(flow), proven) },
	})
	if e.addrs, err = e.front.Listen(config.Listen); err != nil {
		return nil, err
	}
	if config.Watch.FollowIpset {
		e.problems.set("followed ipset", e.followIpset(now))
	}
	// Last, so that a start that fails for another reason leaves the kernel as it was.
	if e.mirror, err = e.openMirror(now); err != nil {
		return nil, err
	}
	e.rates.sample(now, e.totals())
	return e, nil
}

// namedAddrs lists what a self-signed certificate should name.
func namedAddrs(listeners []netip.AddrPort) []netip.Addr {
	named := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	for _, listen := range listeners {
		if addr := address.Canonical(listen.Addr()); !addr.IsUnspecified() {
			named = append(named, addr)
		}
	}
	return named
}

// Addrs returns the listeners' addresses, with the ports that were bound.
func (e *Edge) Addrs() []netip.AddrPort { return slices.Clone(e.addrs) }

// CertificateChain returns the chain being served, in DER, leaf first.
func (e *Edge) CertificateChain() [][]byte { return e.certificates.Current().Certificate }

// Serve guards the listeners and feeds upstream until ctx ends. Call it once.
func (e *Edge) Serve(ctx context.Context, upstream http.Handler) {
	var tasks sync.WaitGroup
	tasks.Go(func() { e.journal.Run(ctx, e.config.Logger) })
	tasks.Go(func() { e.keepCertificate(ctx) })
	tasks.Go(func() { e.saver.run(ctx, e.config.Logger) })
	tasks.Go(func() { e.mirror.repair(ctx) })
	tasks.Go(func() { e.mirror.follow(ctx, e.front.CloseBarred) })
	tasks.Go(func() { e.lists.follow(ctx, e.applyAllowed) })
	tasks.Go(func() { every(ctx, e.config.Host.SweepEvery, e.sweep) })
	tasks.Go(func() { every(ctx, time.Second, e.eachSecond) })
	if w := e.config.Watch; len(w.Ports) > 0 || w.FollowIpset {
		tasks.Go(func() { every(ctx, w.Every, e.pollWatched) })
	}
	if e.sharing != nil {
		tasks.Go(func() { e.sharing.run(ctx, e.config.Host.SweepEvery) })
	}
	_, streams := upstream.(*proxy.Proxy)
	e.front.Serve(ctx, upstream, streams)
	tasks.Wait()
}

func (e *Edge) eachSecond(now time.Time) {
	e.rates.sample(now, e.totals())
	e.endTimedMode(now)
	// This catches what no change announces: an allow entry running out.
	e.front.CloseBarred()
}

// applyAllowed puts a changed allow list in force.
func (e *Edge) applyAllowed() error {
	defer e.front.CloseBarred()
	return e.mirror.syncAllowed()
}

func (e *Edge) sweep(now time.Time) {
	e.guard.Sweep(now)
	e.table.Sweep(now)
	e.datagrams.Sweep(now)
}

func (e *Edge) recordBan(b bans.Ban) {
	e.mirror.hasten(b)
	e.journal.Record(b.Since, b.Prefix, journal.Banned, b.Reason,
		slog.Duration("for", b.Expires.Sub(b.Since)), slog.Int("rung", b.Count), slog.Bool("soft", b.Soft))
}

// Close saves what is unsaved and leaves the kernel enforcing. Call it after Serve has returned.
func (e *Edge) Close() error {
	var errs []error
	if e.front != nil {
		e.front.Close()
	}
	if e.mirror != nil {
		errs = append(errs, e.mirror.close())
	}
	if e.sharing != nil {
		errs = append(errs, e.sharing.save())
	}
	if e.saver != nil {
		errs = append(errs, e.saver.save(), e.saver.store.Close())
	}
	return errors.Join(errs...)
}

func every(ctx context.Context, period time.Duration, do func(now time.Time)) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			do(time.Now())
		}
	}
}
