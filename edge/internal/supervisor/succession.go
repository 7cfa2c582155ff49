package supervisor

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// By this time after a worker retires, its busy clients have moved, and counting those left counts no one twice.
const settleAfter = 250 * time.Millisecond

// A restart's short deadline is for the worker that it replaces, and not for a later one.
const ordinaryDrain = 15 * time.Minute

// Estate is what one enforcer leaves to the program that replaces it in the same
// process. Later releases read it, so it may gain fields but never change.
type Estate struct {
	// Left is unset at a first start.
	Left     bool
	Bindings []listener.Binding
	Workers  []Bequeathed
	// Mode is the one in force, until ModeUntil if that is set, and Standing comes after it. Configured is that of the settings.
	Mode, Standing, Configured guard.Mode
	ModeUntil                  time.Time

	// Drain is how long the worker that retires may take. Resume keeps it instead, after a restart that failed.
	Drain  time.Duration `json:"-"`
	Resume bool          `json:"-"`
}

// Bequeathed is a worker that outlives its enforcer's program.
type Bequeathed struct {
	PID, Link int
	Lane      byte
	// Deadline is zero for the one that accepts.
	Deadline time.Time
}

// Leave is Stop for a program that is about to be replaced: the workers carry on. It returns the descriptors that the estate names.
func (s *Supervisor) Leave() (estate Estate, fds ipc.FDs) {
	estate.Mode, estate.ModeUntil, estate.Standing = s.Modes()
	estate.Left, estate.Configured, estate.ModeUntil = true, s.Mode, bans.Rebase(time.Now(), estate.ModeUntil)
	for _, c := range s.all() {
		// One that fails has ended.
		if link, err := c.detach(); err == nil {
			estate.Workers, fds = append(estate.Workers, Bequeathed{c.process.Pid, link, c.lane, c.deadline}), append(fds, link)
		}
	}
	s.validation.finish(s.Enforcer)
	for _, b := range s.bindings {
		estate.Bindings, fds = append(estate.Bindings, *b), append(append(fds, b.TCP), b.Lanes...)
	}
	return estate, fds
}

// adopt takes on the estate's workers. It leaves the estate's descriptors open, for the case that the restart fails.
func (s *Supervisor) adopt() error {
	for _, w := range s.estate.Workers {
		process, _ := os.FindProcess(w.PID) // It never fails on Linux.
		link, err := ipc.Dup(w.Link)
		if err != nil {
			return err
		}
		c, err := s.newChild(link, process)
		if err != nil {
			return err
		}
		c.inherited, c.lane, c.deadline, s.hadWorker = true, w.Lane, w.Deadline, true
		// What it has asked for meanwhile is waiting to be read.
		s.enlist(c)
		go c.run()
		go c.watch()
		// Counters begin at zero, so that what it did before is taken for no sudden traffic.
		if f, err := ask(c, worker.Report, ipc.None{}, questionTimeout); err == nil {
			s.mu.Lock()
			c.earlier = f.Totals
			s.mu.Unlock()
		}
		if c.push() != nil || !w.Deadline.IsZero() {
			continue
		}
		if retired, err := ask(c, worker.Ping, ipc.None{}, answerTimeout); err == nil && retired {
			s.markRetired(c)
		} else if err == nil {
			s.setCurrent(c)
		}
	}
	return nil
}

// retire returns what the worker leaves to its successor, which the enforcer does not read.
func (s *Supervisor) retire(ctx context.Context, c *child) ipc.FDs {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errSilent)
	defer cancel()
	s.setCurrent(nil)
	s.markRetired(c)
	legacy, err := worker.Retire.Call(ctx, c.link, ipc.None{})
	if err != nil {
		s.Logger.Warn("the old worker did not retire, and is ended", "error", err)
		c.kill(err)
		<-c.gone
	}
	kept := min(1, len(legacy.FDs))
	legacy.FDs[kept:].Close()
	return legacy.FDs[:kept]
}

func (s *Supervisor) markRetired(c *child) {
	s.mu.Lock()
	defer s.mu.Unlock()
	drain := s.estate.Drain
	if !c.inherited {
		drain = max(drain, ordinaryDrain)
	}
	c.deadline = time.Now().Add(drain)
}

// countRetired ends the retired workers whose time is up, and has the current one count the others' connections.
func (s *Supervisor) countRetired(now time.Time) {
	held := s.heldByRetired(now)
	if c := s.serving(); c != nil && !slices.Equal(held, c.counts) {
		if _, err := ask(c, worker.Inherit, held, questionTimeout); err == nil {
			c.counts = held
		}
	}
}

func (s *Supervisor) heldByRetired(now time.Time) (held []netip.Addr) {
	for _, c := range s.all() {
		s.mu.Lock()
		deadline := c.deadline
		s.mu.Unlock()
		switch {
		case deadline.IsZero():
		case now.After(deadline.Add(stopTimeout)):
			c.kill(errors.New("its time was up"))
		case now.After(deadline):
			worker.Stop.Send(c.link, ipc.None{})
		default:
			clients, _ := ask(c, worker.Held, ipc.None{}, questionTimeout) // A silent one is ended.
			held = append(held, clients[:min(len(clients), s.Limits.Host().Connections)]...)
		}
	}
	slices.SortFunc(held, netip.Addr.Compare)
	return held
}
