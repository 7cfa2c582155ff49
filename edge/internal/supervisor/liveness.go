package supervisor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/periodic"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// Silence is counted in ticks, so that a pause of the enforcer's own, or of the whole host, counts once.
const (
	pingEvery, tick = 250 * time.Millisecond, 100 * time.Millisecond
	// A worker that is short of CPU or waits for the disk is no better off for being replaced.
	hungTicks, busyTicks = 5, 100
	// An honest worker holds its locks for less CPU time than this, even while it sweeps its tables.
	longestHold, holdPerSource = 250 * time.Millisecond, 3 * time.Microsecond
)

var errSpinning = errors.New("it spins, and serves no one")

// watch ends the worker if it stops answering.
func (c *child) watch() {
	if c.process == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	periodic.Run(ctx, pingEvery, func(time.Time) {
		if err := c.ping(); err != nil {
			if cancel(); !errors.Is(err, ipc.ErrClosed) {
				c.kill(err)
			}
		}
	})
}

// ping returns nil once the worker has answered, or else why it will not.
func (c *child) ping() error {
	answered := make(chan error, 1)
	go func() {
		_, err := worker.Ping.Call(context.Background(), c.link, ipc.None{})
		answered <- err
	}()
	s := silence{mayHold: longestHold + time.Duration(c.owner.Limits.Host().Sources)*holdPerSource}
	for next := time.After(tick); ; {
		select {
		case err := <-answered:
			if err != nil && !errors.Is(err, ipc.ErrClosed) {
				return errSilent
			}
			return err
		case <-next:
		}
		if next = time.After(tick); c.link.Behind() {
			continue
		}
		if err := s.add(c.look()); err != nil && len(answered) == 0 {
			return err
		}
	}
}

// signs are what a worker shows while a ping is overdue.
type signs struct {
	// idle means that no thread runs, waits for a core or waits for the disk.
	idle bool
	// prompt means that it told its progress within a tick, so no backlog of work keeps the ping waiting.
	prompt   bool
	progress uint64
	// spent is its CPU time outside the kernel.
	spent time.Duration
}

func (c *child) look() (s signs) {
	const userHZ = 100
	threads, err := procfs.AllThreads(c.process.Pid)
	s.idle = err == nil && !slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
		stat, _ := thread.Stat() // A thread that has just ended does not run.
		return stat.State == "R" || stat.State == "D"
	})
	process, err := procfs.NewProc(c.process.Pid)
	if err != nil || s.idle {
		return s
	}
	stat, statErr := process.Stat()
	s.progress, err = ask(c, worker.Progress, ipc.None{}, tick)
	s.spent, s.prompt = time.Duration(stat.UTime)*time.Second/userHZ, err == nil && statErr == nil
	return s
}

// silence judges one overdue ping.
type silence struct {
	mayHold     time.Duration
	ticks, idle int
	// stuck counts the latest ticks in a row that were prompt, and showed no progress since the first of them.
	stuck int
	first signs
}

func (s *silence) add(seen signs) error {
	if s.ticks++; seen.idle {
		s.idle++
	}
	if !seen.prompt {
		s.stuck = 0
	} else if s.stuck++; s.stuck == 1 || seen.progress != s.first.progress {
		s.stuck, s.first = 1, seen
	}
	switch {
	case s.stuck >= hungTicks && seen.spent-s.first.spent >= s.mayHold:
		return errSpinning
	case s.idle >= hungTicks || s.ticks >= busyTicks:
		return errSilent
	}
	return nil
}
