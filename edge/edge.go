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
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/front"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/journal"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/store"
)

// Edge is safe for concurrent use.
type Edge struct {
	config    Config
	started   time.Time
	notes     []string
	problems  *problems
	listeners []*net.TCPListener

	table   *bans.Table
	guard   *guard.Guard
	journal *journal.Journal
	front   *front.Server
	lists   *lists
	saver   *saver
	mirror  *mirror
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
	if e.notes, err = fitToMachine(&e.config.Host); err != nil {
		return nil, err
	}
	host := e.config.Host

	db, stored, err := store.Open(filepath.Join(config.StateDir, "bans.db"), now)
	if err != nil {
		return nil, err
	}
	e.problems.set("damage", stored.Damage)
	e.table = bans.NewTable(host, stored.Bans)
	e.saver = &saver{store: db, table: e.table, feed: e.table.Follow(), problems: e.problems}
	e.table.Sweep(now)
	if e.lists, err = openLists(now, e.config, e.table, db, stored.Allowed, e.problems); err != nil {
		return nil, err
	}
	certificate, err := e.certificate(now)
	if err != nil {
		return nil, err
	}
	if e.listeners, err = front.Listen(config.Listen); err != nil {
		return nil, err
	}

	e.journal = journal.New(now, host)
	e.guard = guard.New(guard.Config{
		Host: host, Networks: limits.NewNetworks(config.Limits, config.Networks),
		Bans: e.table, Allow: &e.lists.spared, Start: now, OnBan: e.recordBan,
	})
	e.front = front.New(front.Config{Host: host, Guard: e.guard, Journal: e.journal, Certificate: &certificate, Logger: config.Logger})
	// Last, so that a start that fails for another reason leaves the kernel as it was.
	if e.mirror, err = openMirror(now, e.config, e.Addrs(), e.table, &e.lists.spared); err != nil {
		return nil, err
	}
	e.rates.sample(now, e.totals())
	return e, nil
}

func (e *Edge) certificate(now time.Time) (tls.Certificate, error) {
	if e.config.CertFile != "" {
		return e.config.loadCertificate()
	}
	named := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	for _, listen := range e.config.Listen {
		if addr := address.Canonical(listen.Addr()); !addr.IsUnspecified() {
			named = append(named, addr)
		}
	}
	return certs.SelfSigned(filepath.Join(e.config.StateDir, "self-signed.pem"), now, named)
}

// Addrs returns the listeners' addresses, with the ports that were bound.
func (e *Edge) Addrs() []netip.AddrPort {
	addrs := make([]netip.AddrPort, len(e.listeners))
	for i, l := range e.listeners {
		addrs[i] = netip.AddrPortFrom(e.config.Listen[i].Addr(), l.Addr().(*net.TCPAddr).AddrPort().Port())
	}
	return addrs
}

// CertificateChain returns the chain being served, in DER, leaf first.
func (e *Edge) CertificateChain() [][]byte { return e.front.Certificate.Certificate }

// Serve guards the listeners and feeds upstream until ctx ends. Call it once.
func (e *Edge) Serve(ctx context.Context, upstream http.Handler) {
	var tasks sync.WaitGroup
	tasks.Go(func() { e.journal.Run(ctx, e.config.Logger) })
	tasks.Go(func() { e.saver.run(ctx) })
	tasks.Go(func() { e.mirror.repair(ctx) })
	tasks.Go(func() { e.mirror.follow(ctx, e.front.CloseBarred) })
	tasks.Go(func() { e.lists.follow(ctx, e.applyAllowed) })
	tasks.Go(func() { every(ctx, e.config.Host.SweepEvery, e.sweep) })
	tasks.Go(func() { every(ctx, time.Second, func(now time.Time) { e.rates.sample(now, e.totals()) }) })
	// This catches what no change announces: an allow entry running out.
	tasks.Go(func() { every(ctx, time.Second, func(time.Time) { e.front.CloseBarred() }) })
	e.front.Serve(ctx, e.listeners, upstream)
	tasks.Wait()
}

// applyAllowed puts a changed allow list in force.
func (e *Edge) applyAllowed() error {
	defer e.front.CloseBarred()
	return e.mirror.syncAllowed()
}

func (e *Edge) sweep(now time.Time) {
	e.guard.Sweep(now)
	e.table.Sweep(now)
}

func (e *Edge) recordBan(b bans.Ban) {
	e.journal.Record(b.Since, b.Prefix, journal.Banned, b.Reason,
		slog.Duration("for", b.Expires.Sub(b.Since)), slog.Int("rung", b.Count), slog.Bool("soft", b.Soft))
}

// Close saves what is unsaved and leaves the kernel enforcing. Call it after Serve has returned.
func (e *Edge) Close() error {
	var errs []error
	for _, l := range e.listeners {
		l.Close()
	}
	if e.mirror != nil {
		errs = append(errs, e.mirror.close())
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
