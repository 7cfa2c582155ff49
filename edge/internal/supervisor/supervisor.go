// Package supervisor is the enforcer's side of the privilege boundary. It holds the listening
// sockets, keeps a worker running on them, and does as little as it can of what workers ask.
package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/enforcer"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

const (
	// startTimeout lets a node migrate a large store.
	startTimeout = 10 * time.Minute
	// A worker gives its requests 3 s to finish.
	stopTimeout = 6 * time.Second
)

// Config is what a Supervisor works from.
type Config struct {
	*enforcer.Enforcer
	Listen, ListenHTTP []netip.AddrPort
	HTTP3              bool
	Settings           worker.Settings
	// Launch starts a worker, and takes over its end of the link. The process is nil for a worker within this one.
	Launch func(link int) (*os.Process, error)
	// Stale reports that the current worker should give way to a fresh one.
	Stale func() bool
	// TrustLengths lets a worker say how long a ban lasts, as an upstream's verdict may.
	TrustLengths bool
	// Status describes the daemon, for the metrics that a worker serves.
	Status func() []byte
}

// Supervisor is safe for concurrent use once Start has returned.
type Supervisor struct {
	Config
	bindings   []*listener.Binding
	resetKey   [32]byte
	files      givenFiles
	permits    atomic.Pointer[permits]
	banRate    *rate.Limiter
	bans       struct{ made, unrecorded, denied atomic.Uint64 }
	validation validation
	// messages counts the workers' notices.
	messages atomic.Uint64

	// replacing is held from a worker's launch until it serves, and guards Settings.
	replacing sync.Mutex
	// prepared is the first worker, between Open and Start.
	prepared *child
	estate   *Estate

	mu sync.Mutex
	// children are oldest first. current is the one that accepts, if any does, and changed is closed when that changes.
	children []*child
	current  *child
	changed  chan struct{}
	// known outlasts a worker that dies.
	known *cidr.Table[struct{}]
	began time.Time
	// departed has the counters of the workers that have ended.
	departed     map[string]uint64
	replacements int
	hadWorker    bool
	// certificate is the latest that a worker reported.
	certificate control.Certificate
}

// Open binds the listeners and prepares a worker, which serves no one yet. The estate may be nil.
func Open(config Config, estate *Estate) (_ *Supervisor, err error) {
	s := &Supervisor{
		Config: config, estate: cmp.Or(estate, new(Estate)), banRate: rate.NewLimiter(bansPerSecond, bansAtOnce),
		changed: make(chan struct{}), departed: map[string]uint64{}, began: time.Now(),
		known: cidr.NewTable(config.Settings.Host.KnownSources, cidr.Zero[struct{}]),
	}
	s.validation.starts = rate.NewLimiter(rate.Every(validationEvery), validationsAtOnce)
	s.files.last = map[string]fileCopy{}
	s.permit(config.Settings)
	// An operator's command outranks the settings, unless those have changed since.
	if e := s.estate; e.Left && e.Configured == s.Mode {
		s.ResumeMode(e.Mode, bans.Rebase(time.Now(), e.ModeUntil), e.Standing)
	}
	if s.resetKey, err = loadResetKey(s.StateDir); err != nil {
		s.Logger.Warn("QUIC clients will be slow to notice a restart", "error", err)
	}
	if err = s.bind(); err == nil && !s.estate.Resume {
		s.prepared, err = s.prepare(context.Background())
	}
	if err != nil {
		s.Abandon()
		return nil, err
	}
	return s, nil
}

// prepare launches a worker, and gives it the settings and the bans.
func (s *Supervisor) prepare(ctx context.Context) (*child, error) {
	ends, err := ipc.Pair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, err
	}
	process, err := s.Launch(ends[1])
	if err != nil {
		ends[:1].Close()
		return nil, fmt.Errorf("start a worker: %w", err)
	}
	c, err := s.newChild(ends[0], process)
	if err != nil {
		return nil, err
	}
	go c.run()
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errSilent)
	defer cancel()
	if _, err := worker.Prepare.Call(ctx, c.link, s.Settings); err != nil {
		return nil, c.abort(err)
	}
	return c, nil
}

// Start has the prepared worker serve, in place of any that was inherited. Call it after the enforcer's Start.
func (s *Supervisor) Start(ctx context.Context) error {
	s.replacing.Lock()
	defer s.replacing.Unlock()
	if err := s.adopt(); err != nil {
		return err
	}
	next := s.prepared
	if s.prepared = nil; next == nil {
		// Run replaces a worker that had already retired.
		return s.steer()
	}
	if err := s.promote(ctx, next); err != nil || len(s.estate.Workers) == 0 {
		return err
	}
	time.Sleep(settleAfter)
	s.countRetired(time.Now())
	return nil
}

// promote makes next the current worker.
func (s *Supervisor) promote(ctx context.Context, next *child) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, errSilent)
	defer cancel()
	s.enlist(next)
	go next.watch()
	err := next.push()
	if err == nil {
		err = s.assignLane(next)
	}
	if err != nil {
		return next.abort(err)
	}
	opening := s.opening(next.lane)
	if old := s.serving(); old != nil {
		legacy := s.retire(ctx, old)
		defer legacy.Close()
		opening.FDs = append(opening.FDs, legacy...)
	}
	if _, err := worker.Start.Call(ctx, next.link, opening); err != nil {
		return next.abort(err)
	}
	s.setCurrent(next)
	return s.steer()
}

func (s *Supervisor) setCurrent(c *child) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.current, s.changed, s.hadWorker = c, make(chan struct{}), true
}

// serving returns the worker that accepts, or nil.
func (s *Supervisor) serving() *child {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

// await returns the link of the worker that accepts, as soon as there is one.
func (s *Supervisor) await(ctx context.Context) (*ipc.Link, error) {
	for {
		s.mu.Lock()
		c, changed := s.current, s.changed
		s.mu.Unlock()
		if c != nil {
			return c.link, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, errors.New("no worker is running")
		}
	}
}

func (s *Supervisor) all() []*child {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.children)
}

// Reload gives the current worker new settings. After an error it has the old ones. Without a worker, check must pass.
func (s *Supervisor) Reload(change func(*worker.Settings), check func() error) (err error) {
	s.replacing.Lock()
	defer s.replacing.Unlock()
	next := s.Settings
	change(&next)
	s.permit(s.Settings, next)
	defer func() { s.permit(s.Settings) }()
	if c := s.serving(); c == nil {
		err = check()
	} else {
		_, err = ask(c, worker.Reload, next, answerTimeout)
	}
	if err == nil {
		s.Settings = next
	}
	return err
}

// Stop ends every worker, after a moment for its requests, and closes the listeners. Call it after Run has returned.
func (s *Supervisor) Stop() {
	s.closeBindings()
	deadline := time.After(stopTimeout)
	children := s.all()
	for _, c := range children {
		worker.Stop.Send(c.link, ipc.None{})
	}
	for _, c := range children {
		select {
		case <-c.gone:
		case <-deadline:
			for _, late := range children {
				late.kill(errSilent)
			}
			<-c.gone
		}
	}
	s.validation.finish(s.Enforcer)
}

// Abandon undoes an Open or a Start that has failed. Inherited workers live on.
func (s *Supervisor) Abandon() {
	if s.prepared != nil {
		_ = s.prepared.abort(context.Canceled) // It returns that cause.
	}
	for _, c := range s.all() {
		if !c.inherited {
			_ = c.abort(context.Canceled)
		} else if fd, err := c.detach(); err == nil {
			unix.Close(fd)
		}
	}
	s.closeBindings()
}
