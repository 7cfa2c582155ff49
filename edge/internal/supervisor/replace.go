package supervisor

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/periodic"
)

const (
	// While workers fail sooner than steadyAfter, all but the first few are replaced after a pause that doubles.
	promptReplacements                    = 3
	steadyAfter, firstPause, longestPause = 10 * time.Second, 100 * time.Millisecond, 30 * time.Second
)

// Run keeps a worker running until ctx ends.
func (s *Supervisor) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { periodic.Run(ctx, time.Second, func(time.Time) { s.Wake() }) })
	tasks.Go(func() { periodic.Run(ctx, settleAfter, s.countRetired) })
	for failures := 0; ; failures++ {
		if c := s.serving(); c != nil {
			s.Problems.Set("worker", nil)
			since := time.Now()
			if s.awaitEnd(ctx, c); time.Since(since) >= steadyAfter {
				failures = 0
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pauseAfter(failures)):
		}
		if ctx.Err() == nil {
			s.noteFailure(ctx, s.replace(ctx))
		}
	}
}

// awaitEnd returns when ctx ends, or the worker needs replacing.
func (s *Supervisor) awaitEnd(ctx context.Context, c *child) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.gone:
			s.forget(c)
			s.noteFailure(ctx, c.cause)
			return
		case <-periodic.Next(time.Second):
			if s.Stale() {
				s.Logger.Info("starting a fresh worker, since a file in its sandbox was replaced")
				return
			}
		}
	}
}

func (s *Supervisor) noteFailure(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		s.Problems.Set("worker", fmt.Errorf("worker: %w; connections wait until the next one serves", err))
	}
}

func pauseAfter(failures int) time.Duration {
	if failures < promptReplacements {
		return 0
	}
	return min(firstPause<<min(failures-promptReplacements, 16), longestPause)
}

func (s *Supervisor) replace(ctx context.Context) error {
	s.replacing.Lock()
	defer s.replacing.Unlock()
	next, err := s.prepare(ctx)
	if err == nil {
		err = s.promote(ctx, next)
	}
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.replacements++
	}
	return err
}
