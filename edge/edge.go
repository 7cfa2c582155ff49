// Package edge decides who gets in. It owns the listeners, counts connections
// before TLS, keeps the ban table and mirrors it into the kernel, and passes what
// is left to an http.Handler.
//
// That handler reports on each request in the response header Hv-Verdict:
//
//	paid                 the request carried fresh, valid work
//	bad; reason="..."    the request was abuse, and adds to its source's score
//	ban; reason="..."    ban the source now, on the next rung of its ladder
//	ban; for=1d          ban it for that long
package edge

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/admin"
	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/enforcer"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/periodic"
	"github.com/hv-edge/hv-edge/edge/internal/upstream"
	"github.com/hv-edge/hv-edge/edge/internal/web"
	"github.com/hv-edge/hv-edge/kernel"
)

// ErrNotInKernel marks a change that was made, but that the kernel refused. The write is retried.
var ErrNotInKernel = enforcer.ErrNotInKernel

// Edge is safe for concurrent use.
type Edge struct {
	proxying  bool
	reloading sync.Mutex

	enforcer     *enforcer.Enforcer
	datagrams    *guard.Datagrams
	certificates *certs.Source
	web          *web.Server
	admin        *admin.Admin
}

// Open binds the listeners, loads the stored bans and puts them in force. It
// does everything that needs more privilege than CAP_NET_ADMIN.
func Open(config Config) (*Edge, error) {
	now, log := time.Now(), cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	notes, err := fitToMachine(&config.Host, config.Proxying)
	if err != nil {
		return nil, err
	}
	mode, err := guard.ParseMode(string(cmp.Or(config.Mode, control.Normal)))
	if err != nil {
		return nil, err
	}
	e := &Edge{proxying: config.Proxying}
	e.enforcer, err = enforcer.Open(now, enforcer.Config{
		StateDir: config.StateDir, Lists: config.Lists.wanted(now), Mode: mode, Watch: enforcer.Watch(config.Watch), Share: config.Share,
		Layers: config.Layers, Scope: kernel.Scope{WholeHost: config.WholeHost, KeepOpen: config.KeepOpen}, PinDir: config.PinDir,
		Limits:  limits.NewLive(config.Host, config.Limits, config.Networks),
		Journal: events.NewJournal(now, config.Host), Problems: &events.Problems{Log: log}, Logger: log,
	})
	if err != nil {
		return nil, err
	}
	if err := e.listen(now, &config); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.admin.Notes.Store(&notes)
	e.admin.Sample(now)
	return e, nil
}

// listen builds the part that faces the network, and then starts the enforcer.
func (e *Edge) listen(now time.Time, config *Config) (err error) {
	if e.certificates, err = certs.Open(config.TLS, config.StateDir, namedAddrs(config.Listen)); err != nil {
		return err
	}
	en := e.enforcer
	e.certificates.Logger, e.certificates.OnValidation = en.Logger, en.SuspendSYNBudgets
	g := guard.New(guard.Config{Limits: en.Limits, Bans: en.Table, Allow: en.Allowed, Start: now, OnKnown: en.AddKnown})
	l := listener.New(listener.Config{Limits: en.Limits, Guard: g, Journal: en.Journal, Logger: en.Logger})
	e.datagrams = guard.NewDatagrams(g)
	var udpBudget *guard.Datagrams
	if config.HTTP3 && !config.ProxyProtocol {
		udpBudget = e.datagrams
	}
	ports, err := listener.Bind(config.Listen, udpBudget)
	if err != nil {
		return err
	}
	if e.web, err = web.New(web.Config{
		Listener: l, Ports: ports, Datagrams: e.datagrams, Certificates: e.certificates, StateDir: config.StateDir,
		ProxyProtocol: config.ProxyProtocol, ForwardedFor: config.ForwardedFor, OnFlow: en.SetFlow,
	}); err != nil {
		return err
	}
	e.admin = &admin.Admin{Enforcer: en, Listener: l, Datagrams: e.datagrams, Certificates: e.certificates, HTTP3: udpBudget != nil, Started: now}
	serving := enforcer.Serving{Guard: g, CloseBanned: l.CloseBanned}
	for _, port := range ports {
		serving.Addrs = append(serving.Addrs, port.Addr)
	}
	return en.Start(now, serving)
}

// Addrs returns the listeners' addresses, with the ports that were bound.
func (e *Edge) Addrs() []netip.AddrPort { return slices.Clone(e.enforcer.Addrs) }

// Serve guards the listeners and feeds upstream until ctx ends. Call it once.
func (e *Edge) Serve(ctx context.Context, handler http.Handler) {
	var tasks sync.WaitGroup
	en := e.enforcer
	tasks.Go(func() { en.Run(ctx) })
	tasks.Go(func() { en.Journal.Run(ctx, en.Logger) })
	tasks.Go(func() { e.keepCertificate(ctx) })
	tasks.Go(func() { e.web.Watch(ctx) })
	tasks.Go(func() { periodic.Run(ctx, time.Second, e.admin.Sample) })
	tasks.Go(func() {
		periodic.Run(ctx, en.Limits.Host().SweepEvery, func(now time.Time) {
			en.Guard.Sweep(now)
			e.datagrams.Sweep(now)
		})
	})
	proxy, streams := handler.(*upstream.Proxy)
	e.admin.Proxy.Store(proxy)
	e.web.Serve(ctx, handler, streams)
	tasks.Wait()
}

// Mount adds the routes of package control to mux. They can change the ban
// table, so serve them to operators only.
func (e *Edge) Mount(mux *http.ServeMux) { e.admin.Mount(mux) }

// Status reports the edge's health, layers, tables and rates.
func (e *Edge) Status() control.Status { return e.admin.Status() }

// Close saves what is unsaved and leaves the kernel enforcing. Call it after Serve has returned.
func (e *Edge) Close() error {
	if e.web != nil {
		e.web.Close()
	}
	return e.enforcer.Close()
}
