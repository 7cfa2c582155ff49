package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

const answerTimeout = 30 * time.Second

// distrusting are the limits on what a worker sends.
var distrusting = ipc.Limits{Bytes: 32 << 20, Values: 1 << 20, Calls: 8}

var errSilent = errors.New("it stopped answering")

// child is one worker.
type child struct {
	owner *Supervisor
	link  *ipc.Link
	// process is nil for a worker within this one.
	process   *os.Process
	inherited bool
	// enlisted is set once the worker may ask for changes, and detached once it is another program's.
	enlisted, detached atomic.Bool
	// gone is closed when it has ended, for that cause.
	gone    chan struct{}
	blaming sync.Once
	cause   error

	// counts are the retired workers' clients that this one has been told of.
	counts      []netip.Addr
	withdrawals *rate.Limiter

	feed *bans.Feed
	wake chan struct{}
	// pushing guards sent, which is what the worker has been told.
	pushing sync.Mutex
	sent    *replicated

	// The rest is under the supervisor's lock.
	lane     byte
	deadline time.Time
	pardons  []netip.Prefix
	logins   []netip.Addr
	flows    map[guard.Flow]struct{}
	figures  worker.Figures
	// earlier are its counters as another enforcer left them.
	earlier map[string]uint64
}

// newChild takes over the link and the process.
func (s *Supervisor) newChild(fd int, process *os.Process) (c *child, err error) {
	c = &child{owner: s, process: process, gone: make(chan struct{}), wake: make(chan struct{}, 1), lane: noLane, flows: map[guard.Flow]struct{}{}}
	c.withdrawals = rate.NewLimiter(bansPerSecond, bansAtOnce)
	if c.link, err = ipc.New(fd, distrusting); err != nil {
		return nil, errors.Join(err, c.reap())
	}
	c.handleRequests()
	return c, nil
}

// run reads the worker's messages, and clears up when they end.
func (c *child) run() {
	err := c.link.Run()
	if c.detached.Load() {
		return
	}
	c.link.Close()
	if !errors.Is(err, io.EOF) {
		c.blame(fmt.Errorf("it sent %w", err))
	}
	c.blame(c.reap())
	c.owner.forget(c)
	close(c.gone)
}

// reap ends the process, and says how it ended.
func (c *child) reap() error {
	if c.process == nil {
		return ipc.ErrClosed
	}
	// A process that is ending closes its link first.
	defer time.AfterFunc(100*time.Millisecond, func() { _ = c.process.Kill() }).Stop() // It fails only if the process has ended.
	state, err := c.process.Wait()
	if err != nil {
		return err
	}
	return fmt.Errorf("it ended with %v", state)
}

func (c *child) blame(cause error) { c.blaming.Do(func() { c.cause = cause }) }

func (c *child) kill(cause error) {
	if c.detached.Load() {
		return
	}
	c.blame(cause)
	if c.process != nil {
		_ = c.process.Kill() // It fails only if the process has ended.
	}
	c.link.Close()
}

// abort ends a worker that has failed to start, and returns the clearest cause.
func (c *child) abort(err error) error {
	if errors.Is(err, ipc.ErrClosed) {
		<-c.gone
		return fmt.Errorf("the worker did not start: %w", c.cause)
	}
	c.kill(err)
	<-c.gone
	return err
}

func (c *child) detach() (fd int, err error) {
	c.detached.Store(true)
	return c.link.Detach()
}

// enlist lets a worker follow the table and ask for changes.
func (s *Supervisor) enlist(c *child) {
	c.feed = s.Table.Follow()
	c.enlisted.Store(true)
	s.mu.Lock()
	s.children = append(s.children, c)
	s.mu.Unlock()
	go func() {
		for {
			select {
			case <-c.wake:
				_ = c.push() // A worker that fails is replaced.
			case <-c.link.Done():
				s.Table.Unfollow(c.feed)
				return
			}
		}
	}()
	select {
	case <-c.gone:
		s.forget(c)
	default:
	}
}

func (s *Supervisor) forget(c *child) {
	s.mu.Lock()
	listed := slices.Contains(s.children, c)
	s.children = slices.DeleteFunc(s.children, func(other *child) bool { return other == c })
	if listed {
		for name, count := range c.figures.Totals {
			s.departed[name] += count
		}
		for flow := range c.flows {
			s.endFlow(c, flow)
		}
	}
	wasCurrent := s.current == c
	s.mu.Unlock()
	if wasCurrent {
		s.setCurrent(nil)
		s.validation.set(s.Enforcer, false)
	} else if listed {
		_ = s.steer() // Its clients then wait for a timeout instead of a reset.
	}
}

func ask[In, Out any](c *child, method ipc.Method[In, Out], in In, timeout time.Duration) (Out, error) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), timeout, errSilent)
	defer cancel()
	return method.Call(ctx, c.link, in)
}
