package enforcer

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
	"github.com/hv-edge/hv-edge/edge/internal/logs"
	"github.com/hv-edge/hv-edge/edge/internal/periodic"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
	"github.com/hv-edge/hv-edge/kernel"
)

// watchedName is the name of the service that Watch.Ports make up.
const watchedName = "watched"

// Service is a server that keeps its own ports.
type Service struct {
	// Name has up to 32 letters, digits, dots, dashes and underscores.
	Name  string
	Ports []uint16
	// Limits and Networks take the place of the edge's own.
	Limits   limits.Limits
	Networks map[netip.Prefix]limits.Limits

	// Detector is sshd, postfix, dovecot or access-log. Each of the Patterns finds further failures. Both are optional.
	Detector string
	Patterns []string
	// Log is a file, or a pattern for several. Empty is the journal.
	Log string
	// Limit failures within Window earn a ban.
	Limit  int
	Window time.Duration
}

func (s *Service) spec() detect.Spec {
	return detect.Spec{Detector: s.Detector, Patterns: s.Patterns, Service: s.Name}
}

// ReadsLog reports whether the service has anything to look for.
func (s *Service) ReadsLog() bool { return !s.spec().IsZero() }

// Check finds a mistake in the detector or the patterns.
func (s *Service) Check() error {
	_, err := detect.New(s.spec())
	return err
}

// service is a Service at work. What changes is under the Watcher's lock.
type service struct {
	Service
	limits  *limits.Live
	guard   *guard.Guard
	sockets *sockets
	// forwarded are its connections to containers, as of the last walk.
	forwarded []path.Report
	// clients has each source that a socket was seen of, with its last one that has closed.
	clients   *cidr.Table[closed]
	proxySeen time.Time
	// inKernel is the last reading of the kernel's count of connections.
	inKernel uint64
	figures  control.Service
	// refused is counted without the lock.
	refused atomic.Uint64
	// wanted is what the parser looks for.
	wanted atomic.Pointer[detect.Spec]
	logState
}

type closed struct {
	at          time.Time
	rtt         time.Duration
	retransmits uint32
}

// Watcher guards the services. It is safe for concurrent use.
type Watcher struct {
	*Enforcer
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

// GuardedPorts returns those of all other servers.
func (c *Config) GuardedPorts() []uint16 {
	ports := append([]uint16{}, c.Watch.Ports...)
	for _, s := range c.Services {
		ports = append(ports, s.Ports...)
	}
	return ports
}

func newWatcher(now time.Time, e *Enforcer) *Watcher {
	w := &Watcher{Enforcer: e, started: now, byPort: map[uint16]*service{}, parser: logs.Parser{Command: e.LogParser}, crowded: make(chan struct{}, 1)}
	add := func(config Service, live *limits.Live, g *guard.Guard, where string) {
		s := &service{Service: config, limits: live, guard: g, sockets: newSockets(g, e.Journal, config.Name, where)}
		s.sockets.welcome = func(addr netip.Addr) bool { return w.shields.cover(time.Now(), cidr.Single(addr)) }
		s.wanted.Store(new(s.spec()))
		s.clients = cidr.NewTable(live.Host().Sources, cidr.Zero[closed])
		for _, port := range s.Ports {
			w.byPort[port] = s
		}
		w.services = append(w.services, s)
	}
	for _, s := range e.Services {
		live := limits.NewLive(*e.Limits.Host(), s.Limits, s.Networks)
		add(s, live, guard.New(guard.Config{Limits: live, Bans: e.Table, Allow: e.Allowed, Start: now, OnKnown: e.AddKnown}), s.Name)
	}
	if len(e.Watch.Ports) > 0 {
		add(Service{Name: watchedName, Ports: e.Watch.Ports}, e.Limits, e.Guard, "a watched port")
	}
	w.loadLogState(now)
	e.Table.Spare = w.shields.cover
	return w
}

// start follows the opening of the firewall.
func (w *Watcher) start(now time.Time) {
	if len(w.services) == 0 {
		return
	}
	var errRefusals, errClosings error
	if w.noSlots = w.mirror.firewall.SetSlots(w.slots()); !errors.Is(w.noSlots, kernel.ErrNoSlots) {
		w.refusals, errRefusals = kernel.ListenForRefusals()
	}
	w.closings, errClosings = kernel.ListenForClosings()
	w.Problems.Set("connection events", errors.Join(errRefusals, errClosings))
	for _, s := range w.services {
		s.inKernel, _ = w.mirror.firewall.Completed(s.Name) // Without slots, it stays zero.
		if s.ReadsLog() {
			w.openLog(now, s)
		}
	}
}

// run guards the services until ctx ends.
func (w *Watcher) run(ctx context.Context) {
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
	tasks.Go(func() { periodic.Run(ctx, w.Watch.Every, func(now time.Time) { w.tick(now, changes) }) })
	tasks.Go(func() { periodic.Run(ctx, sessionAge, w.renewShields) })
	tasks.Go(func() { periodic.Run(ctx, saveLogsEvery, func(now time.Time) { _ = w.saveLogState(now) }) }) // The status shows a failure.
	tasks.Wait()
}

func (w *Watcher) close() {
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
		if total, err := w.mirror.firewall.Completed(s.Name); err == nil {
			// A repair starts the count again.
			s.figures.Connections, s.inKernel = s.figures.Connections+total-min(total, s.inKernel), total
		}
		if s.ReadsLog() {
			w.checkSilence(now, s)
		}
	}
}

// ReloadServices applies the limits of the services that are running, and ignores all else.
func (w *Watcher) ReloadServices(services []Service) {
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

// forget clears the rules' counts, and a single source's failures.
func (w *Watcher) forget(prefix netip.Prefix) {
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
