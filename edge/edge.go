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
	"os"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/admin"
	"github.com/hv-edge/hv-edge/edge/internal/enforcer"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/periodic"
	"github.com/hv-edge/hv-edge/edge/internal/supervisor"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
	"github.com/hv-edge/hv-edge/kernel"
)

// ErrNotInKernel marks a change that was made, but that the kernel refused. The write is retried.
var ErrNotInKernel = enforcer.ErrNotInKernel

// Edge is safe for concurrent use.
type Edge struct {
	proxying  bool
	reloading sync.Mutex

	enforcer   *enforcer.Enforcer
	supervisor *supervisor.Supervisor
	admin      *admin.Admin
	// local is nil if the workers are other processes.
	local     *worker.Worker
	hasWorker bool
}

// Open binds the listeners, loads the stored bans and puts them in force. It
// does everything that needs more privilege than CAP_NET_ADMIN.
func Open(config Config) (*Edge, error) {
	opened := make(chan *worker.Worker, 1)
	launch := func(link int) (*os.Process, error) {
		go func() {
			if w, err := worker.Open(link, config.logger()); err == nil {
				opened <- w
				w.Ready()
			}
		}()
		return nil, nil
	}
	e, err := open(config, supervisor.Config{Launch: launch, TrustLengths: true}, nil)
	if err != nil {
		return nil, err
	}
	if err := e.StartWorker(context.Background()); err != nil {
		return nil, e.abandon(err)
	}
	e.local = <-opened
	return e, nil
}

// open does all but start a worker.
func open(config Config, workers supervisor.Config, estate *supervisor.Estate) (*Edge, error) {
	now, log := time.Now(), config.logger()
	notes, err := fitToMachine(&config.Host, config.Proxying || len(config.Sites) > 0)
	if err != nil {
		return nil, err
	}
	mode, err := guard.ParseMode(string(cmp.Or(config.Mode, control.Normal)))
	if err != nil {
		return nil, err
	}
	e := &Edge{proxying: config.Proxying}
	e.enforcer, err = enforcer.Open(now, enforcer.Config{
		StateDir: config.StateDir, Lists: config.wantedLists(now), Mode: mode, Share: config.Share,
		Watch: enforcer.Watch(config.Watch), Services: config.Services, LogParser: config.LogParser, CrowdSec: config.CrowdSec,
		Layers: config.Layers, Scope: kernel.Scope{WholeHost: config.WholeHost, KeepOpen: config.KeepOpen}, PinDir: config.PinDir,
		Limits:  limits.NewLive(config.Host, config.Limits, config.Networks),
		Journal: events.NewJournal(now, config.Host), Problems: &events.Problems{Log: log}, Logger: log,
	})
	if err != nil {
		return nil, err
	}
	workers.Enforcer, workers.Listen, workers.HTTP3 = e.enforcer, config.Listen, config.HTTP3 && !config.ProxyProtocol
	workers.ListenHTTP, workers.Settings = config.ListenHTTP, worker.Settings{
		StateDir: config.StateDir, ProxyProtocol: config.ProxyProtocol, ForwardedFor: config.ForwardedFor,
		UpstreamSockets: int(limits.UpstreamSockets(descriptorLimit())),
	}
	config.applyTo(&workers.Settings)
	if e.supervisor, err = supervisor.Open(workers, estate); err != nil {
		return nil, errors.Join(err, e.enforcer.Close())
	}
	if err := e.enforcer.Start(now, e.supervisor); err != nil {
		return nil, e.abandon(err)
	}
	e.admin = &admin.Admin{Enforcer: e.enforcer, Supervisor: e.supervisor, Started: now}
	e.admin.Notes.Store(&notes)
	e.admin.OpenRecords(now, config.History)
	e.enforcer.Watcher.SetRules(config.allRules(), e.admin.Locate)
	e.admin.Sample(now)
	return e, nil
}

func (e *Edge) abandon(cause error) error {
	if e.supervisor.Abandon(); e.admin != nil {
		e.admin.CloseRecords()
	}
	return errors.Join(cause, e.enforcer.Close())
}

func (c *Config) logger() *slog.Logger { return cmp.Or(c.Logger, slog.New(slog.DiscardHandler)) }

// Addrs returns the addresses in Listen, with the ports that were bound.
func (e *Edge) Addrs() []netip.AddrPort {
	secure, _ := e.supervisor.Bound()
	return secure
}

// Serve guards the listeners and feeds upstream until ctx ends. Call it once. After [OpenEnforcer] it needs no handler.
func (e *Edge) Serve(ctx context.Context, handler http.Handler) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	if e.local != nil {
		tasks.Go(func() { e.local.Serve(ctx, handler) })
	} else {
		tasks.Go(func() { e.supervisor.Run(ctx) })
	}
	tasks.Go(func() { e.enforcer.Run(ctx) })
	tasks.Go(func() { e.admin.Record(ctx) })
	tasks.Go(func() { periodic.Run(ctx, time.Second, e.admin.Sample) })
}

// Mount adds the routes of package control to mux. They can change the ban
// table, so serve them to operators only.
func (e *Edge) Mount(mux *http.ServeMux) { e.admin.Mount(mux) }

// Status reports the edge's health, layers, tables and rates.
func (e *Edge) Status() control.Status {
	s := e.admin.Status()
	s.Sites, s.Rules = e.supervisor.Sites()
	e.enforcer.Watcher.AddRuleCounts(s.Rules)
	return s
}

// Close saves what is unsaved and leaves the kernel enforcing. Call it after Serve has returned.
func (e *Edge) Close() error {
	if !e.hasWorker {
		return e.abandon(nil)
	}
	if e.local != nil {
		e.local.Close(nil)
	}
	e.supervisor.Stop()
	e.admin.CloseRecords()
	return e.enforcer.Close()
}
