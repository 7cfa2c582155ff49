// Package worker is the part of the edge that faces the network, and needs no
// privilege. It decides on a replica of the ban table, and asks the enforcer for bans.
package worker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/accesslog"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/geo"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/pass"
	"github.com/hv-edge/hv-edge/edge/internal/periodic"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
	"github.com/hv-edge/hv-edge/edge/internal/sites"
	"github.com/hv-edge/hv-edge/edge/internal/upstream"
	"github.com/hv-edge/hv-edge/edge/internal/web"
)

// trusting are the limits on what the enforcer sends.
var trusting = ipc.Limits{Bytes: 1 << 30, Values: math.MaxInt, Calls: 256}

// Worker is safe for concurrent use.
type Worker struct {
	Addrs        []netip.AddrPort
	Certificates *certs.Set
	// OnRetire, if set before Serve, releases what the successor needs for itself.
	OnRetire func()

	link *ipc.Link
	log  *slog.Logger
	// life ends when the enforcer says stop or has gone, and duty on retiring too.
	life, duty       context.Context
	endLife, endDuty context.CancelFunc

	settings  Settings
	limits    *limits.Live
	replica   replica
	allowed   bans.AllowList
	guard     *guard.Guard
	datagrams *guard.Datagrams
	journal   *events.Journal
	problems  events.Problems
	listener  *listener.Listener
	sites     *sites.Table
	book      rules.Book
	passes    pass.Office
	atlas     geo.Atlas
	geoFiles  atomic.Pointer[[]string]
	accessLog accesslog.Log
	web       atomic.Pointer[web.Server]
	proxy     atomic.Pointer[upstream.Proxy]

	// opened is closed once there are sockets. serving then takes the outcome of the start.
	opened  chan struct{}
	serving chan error
	// streams are the private connections that Accept has yet to return.
	streams   chan net.Conn
	dialing   sync.Mutex
	inherited inheritedSlots
	bucket    bucketSession
}

// Open takes over a link to the enforcer, and returns once it is this worker's turn to serve.
func Open(fd int, log *slog.Logger) (*Worker, error) {
	link, err := ipc.New(fd, trusting)
	if err != nil {
		return nil, err
	}
	w := &Worker{
		link: link, log: log, OnRetire: func() {}, problems: events.Problems{Log: log},
		opened: make(chan struct{}), serving: make(chan error, 1), streams: make(chan net.Conn, trusting.Calls),
	}
	w.life, w.endLife = context.WithCancel(context.Background())
	w.duty, w.endDuty = context.WithCancel(w.life)
	Prepare.Handle(link, w.prepare)
	Update.Handle(link, w.update)
	Start.Handle(link, w.start)
	Reload.Handle(link, w.reload)
	Stop.Handle(link, func(ipc.None) { w.endLife() })
	w.handleQuestions()
	w.handleSuccession()
	w.handleOutbound()
	go func() {
		defer w.endLife()
		_ = link.Run() // The enforcer knows why it ended, or is gone.
	}()
	select {
	case <-w.opened:
		return w, nil
	case <-w.life.Done():
		link.Close()
		return nil, ipc.ErrClosed
	}
}

func (w *Worker) prepare(s Settings) (ipc.None, error) {
	now := time.Now()
	w.settings, w.limits, w.journal = s, limits.NewLive(s.Host, s.Limits, s.Networks), events.NewJournal(now, s.Host)
	w.journal.KeepTallies()
	w.replica.open(s.Host, w.link)
	w.guard = guard.New(guard.Config{
		Limits: w.limits, Bans: &w.replica, Allow: &w.allowed, Start: now,
		OnKnown: func(source netip.Prefix, _ time.Time) { Known.Send(w.link, source.Addr()) },
	})
	w.datagrams = guard.NewDatagrams(w.guard)
	w.listener = listener.New(listener.Config{
		Limits: w.limits, Guard: w.guard, Journal: w.journal, Logger: w.log, OtherFill: func() float64 { return w.sites.Sockets.Fill() },
	})
	return ipc.None{}, w.openSites(s)
}

func (w *Worker) start(o Opening) (ipc.None, error) {
	var udpBudget *guard.Datagrams
	if o.HTTP3 {
		udpBudget = w.datagrams
	}
	ports, rest, err := listener.OpenPorts(o.Addrs, o.FDs, udpBudget)
	if err != nil {
		return ipc.None{}, err
	}
	plainPorts, rest, err := listener.OpenPlainPorts(o.PlainAddrs, rest)
	if err != nil {
		return ipc.None{}, err
	}
	w.remember(o.Known, rest)
	w.passes.SetSecret(o.ResetKey[:])
	if o.Backlog {
		w.guard.Resume(time.Now())
	}
	server, err := web.New(web.Config{
		Listener: w.listener, Ports: append(ports, plainPorts...), Datagrams: w.datagrams, Lane: o.Lane, ResetKey: o.ResetKey,
		Sites: w.sites, Book: &w.book, AccessLog: &w.accessLog, Passes: &w.passes,
		ProxyProtocol: w.settings.ProxyProtocol, ForwardedFor: w.settings.ForwardedFor,
		OnFlow: func(flow guard.Flow, proven bool) { Flow.Send(w.link, FlowChange{flow, proven}) },
	})
	if err != nil {
		return ipc.None{}, err
	}
	w.Addrs = o.Addrs
	w.web.Store(server)
	close(w.opened)
	select {
	case err = <-w.serving:
	case <-w.link.Done():
	}
	return ipc.None{}, err
}

func (w *Worker) reload(s Settings) (ipc.None, error) {
	if err := w.changeSites(s); err != nil {
		return ipc.None{}, err
	}
	w.limits.Set(s.Host, s.Limits, s.Networks)
	return ipc.None{}, nil
}

// Serve feeds handler until ctx ends, the enforcer says so, or the worker has retired and its last connection has ended.
func (w *Worker) Serve(ctx context.Context, handler http.Handler) {
	defer context.AfterFunc(ctx, w.endLife)()
	var tasks sync.WaitGroup
	every := func(period time.Duration, do func(time.Time)) { tasks.Go(func() { periodic.Run(w.life, period, do) }) }
	server := w.web.Load()
	tasks.Go(func() { w.journal.Run(w.life, w.log) })
	tasks.Go(func() {
		w.Certificates.Run(w.duty, func(main error, ofSites []error) {
			w.problems.Set("certificate", main)
			w.reportSome("sites' certificates", ofSites)
		})
	})
	tasks.Go(func() { w.sites.Watch(w.duty, func(down []error) { w.reportSome("sites' upstreams", down) }) })
	every(5*time.Second, func(time.Time) { w.refreshGeo() })
	if len(server.Ports) > 0 {
		tasks.Go(func() { server.Watch(w.life) })
	}
	tasks.Go(w.endOnceDrained)
	every(time.Second, func(now time.Time) {
		w.problems.Set("access log", w.accessLog.Problem(now))
		// This catches what no change announces: an allow entry running out.
		w.listener.CloseBanned()
		w.sendEvents()
	})
	every(w.limits.Host().SweepEvery, func(now time.Time) {
		w.guard.Sweep(now)
		w.datagrams.Sweep(now)
		w.replica.sweep(now)
	})
	if proxy, is := handler.(*upstream.Proxy); is {
		proxy.Share(w.sites.Sockets)
		w.proxy.Store(proxy)
	}
	logging, endLogging := context.WithCancel(context.Background())
	logged := make(chan struct{})
	go func() { defer close(logged); w.accessLog.Run(logging, w.openAccessLog) }()
	w.Ready()
	server.Serve(w.life, handler)
	endLogging()
	select {
	case <-logged:
	case <-time.After(time.Second): // A disk that hangs must not keep the worker.
	}
	tasks.Wait()
	w.sendEvents()
}

// Ready answers the enforcer's Start. Serve does that too.
func (w *Worker) Ready() { w.concludeStart(nil) }

func (w *Worker) concludeStart(outcome error) {
	select {
	case w.serving <- outcome:
	default:
	}
}

func (w *Worker) sendEvents() {
	if tallies := w.journal.TakeTallies(); len(tallies) > 0 {
		Events.Send(w.link, tallies)
	}
}

// Close ends the link. If the worker never served, cause is what the enforcer reports.
func (w *Worker) Close(cause error) {
	w.concludeStart(cmp.Or(cause, net.ErrClosed))
	w.endLife()
	w.bucket.replace(nil)
	w.web.Load().Close()
	w.link.Finish()
}

// Status returns what the enforcer's owner has to say about the whole daemon.
func (w *Worker) Status(ctx context.Context) ([]byte, error) {
	status, err := Status.Call(ctx, w.link, ipc.None{})
	if err != nil {
		return nil, fmt.Errorf("ask the enforcer for the status: %w", err)
	}
	return status, nil
}
