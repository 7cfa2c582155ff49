// Package services guards servers that keep their own ports, through the kernel's slots, their sockets and their logs.
package services

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/logs"
	"github.com/hv-edge/hv-edge/edge/internal/periodic"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
	"github.com/hv-edge/hv-edge/kernel"
)

// watchedName is the name of the service that Config.Watched make up.
const watchedName = "watched"

// Config is what a Watcher works from.
type Config struct {
	Services []Service
	// Watched are further ports, which have the edge's own Limits and Guard.
	Watched []uint16
	// Every is how often sockets are read, where they are few.
	Every time.Duration
	// Addrs are the edge's own listeners.
	Addrs    []netip.AddrPort
	StateDir string
	// LogParser is the command of [logs.Parser].
	LogParser []string

	Limits   *limits.Live
	Journal  *events.Journal
	Problems *events.Problems
	Logger   *slog.Logger
	// Guard also holds the mode.
	Guard   *guard.Guard
	Table   *bans.Table
	Allowed *bans.AllowList

	// SyncBans returns nil once the table's changes are in the kernel.
	SyncBans func() error
	// These may run under the Watcher's lock. OnRemoteLifted hears of another host's ban that a shield has lifted.
	OnKnown        func(source netip.Prefix, until time.Time)
	OnLogin        func(netip.Addr)
	OnRemoteLifted func(now time.Time, prefix netip.Prefix)
}

// Watcher guards the services. It is safe for concurrent use.
type Watcher struct {
	Config
	firewall *kernel.Firewall
	started  time.Time
	services []*service
	byPort   map[uint16]*service
	shields  shields
	parser   logs.Parser
	book     rules.Book
	// crowded is signalled by a SYN beyond a cap.
	crowded chan struct{}
	// refusals is nil without slots, and closings if the kernel does not report those.
	refusals *kernel.Refusals
	closings *kernel.Closings
	// saving keeps an older state from being written over a newer one. It is taken before mu.
	saving sync.Mutex

	mu sync.Mutex
	// noSlots is why the kernel does not enforce the limits.
	noSlots error
	// Reading all sockets is costly where they are many. It is due at nextPoll, and allowed from mayPoll.
	nextPoll, mayPoll, mayWalk time.Time
	pollWanted                 bool
	// pausedUntil is set while closing sockets go unreported.
	pausedUntil time.Time
	// savedAt is when the last run last saved its place in the logs.
	savedAt time.Time
	unsaved bool
	// lateness is the age of the oldest line that rules take.
	lateness time.Duration
}

// NewWatcher loads the place in the logs, and has the table spare the shielded addresses.
func NewWatcher(now time.Time, c Config) *Watcher {
	w := &Watcher{Config: c, started: now, byPort: map[uint16]*service{}, parser: logs.Parser{Command: c.LogParser}, crowded: make(chan struct{}, 1)}
	add := func(config Service, live *limits.Live, g *guard.Guard, where string) {
		s := &service{Service: config, limits: live, guard: g, sockets: newSockets(g, c.Journal, config.Name, where)}
		s.sockets.welcome = func(addr netip.Addr) bool { return w.shields.cover(time.Now(), cidr.Single(addr)) }
		s.wanted.Store(new(s.spec()))
		s.clients = cidr.NewTable(live.Host().Sources, cidr.Zero[closed])
		for _, port := range s.Ports {
			w.byPort[port] = s
		}
		w.services = append(w.services, s)
	}
	for _, s := range c.Services {
		live := limits.NewLive(*c.Limits.Host(), s.Limits, s.Networks)
		add(s, live, guard.New(guard.Config{Limits: live, Bans: c.Table, Allow: c.Allowed, Start: now, OnKnown: c.OnKnown}), s.Name)
	}
	if len(c.Watched) > 0 {
		add(Service{Name: watchedName, Ports: c.Watched}, c.Limits, c.Guard, "a watched port")
	}
	w.loadLogState(now)
	c.Table.Spare = w.shields.cover
	return w
}

// Start puts the slots in force, and opens the logs.
func (w *Watcher) Start(now time.Time, firewall *kernel.Firewall) {
	if w.firewall = firewall; len(w.services) == 0 {
		return
	}
	var errRefusals, errClosings error
	if w.noSlots = w.firewall.SetSlots(w.Slots()); !errors.Is(w.noSlots, kernel.ErrNoSlots) {
		w.refusals, errRefusals = kernel.ListenForRefusals()
	}
	w.closings, errClosings = kernel.ListenForClosings()
	w.Problems.Set("connection events", errors.Join(errRefusals, errClosings))
	for _, s := range w.services {
		s.inKernel, _ = w.firewall.Completed(s.Name) // Without slots, it stays zero.
		if s.ReadsLog() {
			w.openLog(now, s)
		}
	}
}

// Run guards the services until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	if len(w.services) == 0 {
		return
	}
	var tasks sync.WaitGroup
	if w.refusals != nil {
		tasks.Go(func() { w.Problems.Set("connection events", w.refusals.Run(ctx, w.onRefusal)) })
		tasks.Go(func() { w.recountWhenCrowded(ctx) })
	}
	for _, s := range w.services {
		if s.ReadsLog() {
			tasks.Go(func() { w.followLog(ctx, s) })
		}
		tasks.Go(func() { periodic.Run(ctx, w.Limits.Host().SweepEvery, s.guard.Sweep) })
	}
	changes := w.Table.Follow()
	defer w.Table.Unfollow(changes)
	tasks.Go(func() { periodic.Run(ctx, w.Every, func(now time.Time) { w.tick(now, changes) }) })
	tasks.Go(func() { periodic.Run(ctx, sessionAge, w.renewShields) })
	tasks.Go(func() { periodic.Run(ctx, saveLogsEvery, func(now time.Time) { _ = w.saveLogState(now) }) }) // The status shows a failure.
	tasks.Wait()
}

// Close saves the place in the logs. Call it after Run has returned.
func (w *Watcher) Close() {
	w.parser.Close()
	if w.refusals != nil {
		w.refusals.Close()
	}
	if w.closings != nil {
		w.closings.Close()
	}
	for _, s := range w.services {
		if s.files != nil {
			s.files.Close()
		}
	}
	_ = w.saveLogState(time.Now()) // It is logged.
}

func (w *Watcher) tick(now time.Time, changes *bans.Feed) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.syncSlots()
	w.readClosings(now)
	// A ban closes its source's sockets, and attack mode those over its caps.
	modeChanged := slices.ContainsFunc(w.services, func(s *service) bool { return s.guard.Mode() != w.Guard.Mode() })
	w.pollWanted = len(changes.Take()) > 0 || modeChanged || w.pollWanted
	if w.noSlots != nil || now.After(w.nextPoll) || w.pollWanted && now.After(w.mayPoll) {
		w.poll(now)
	}
	for _, s := range w.services {
		if total, err := w.firewall.Completed(s.Name); err == nil {
			// A repair starts the count again.
			s.figures.Connections, s.inKernel = s.figures.Connections+total-min(total, s.inKernel), total
		}
		if s.ReadsLog() {
			w.checkSilence(now, s)
		}
	}
}

// Reload applies the limits of the services that are running, and ignores all else.
func (w *Watcher) Reload(services []Service) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.services {
		if i := slices.IndexFunc(services, func(next Service) bool { return next.Name == s.Name }); i >= 0 {
			s.limits.Set(*w.Limits.Host(), services[i].Limits, services[i].Networks)
			s.Limit = services[i].Limit
		}
	}
	w.syncSlots()
}

// Pardon clears the rules' counts, and a single source's failures.
func (w *Watcher) Pardon(prefix netip.Prefix) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.book.Pardon(prefix)
	for _, s := range w.services {
		if s.ReadsLog() {
			s.tally.Forgive(s.guard.Source(prefix.Addr()))
			w.unsaved = true
		}
	}
}
