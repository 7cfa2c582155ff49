package agent

import (
	"context"
	"sync"
	"time"
)

const (
	maxChores    = 64
	choreTimeout = 5 * time.Minute
)

// chores runs work that the user does not wait for.
type chores struct {
	mu      sync.Mutex
	running int
	ctx     context.Context // of those running
	abandon context.CancelFunc
	idle    chan struct{} // closed while nothing runs
}

func newChores() *chores {
	c := &chores{idle: make(chan struct{}), abandon: func() {}}
	close(c.idle)
	return c
}

// start drops the chore if too many run. The next reader will find it again.
func (c *chores) start(chore func(context.Context)) (started bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running >= maxChores {
		return false
	}
	if c.running++; c.running == 1 {
		c.idle = make(chan struct{})
		c.ctx, c.abandon = context.WithCancel(context.Background())
	}
	ctx, cancel := context.WithTimeout(c.ctx, choreTimeout)
	go func() {
		defer c.finish()
		defer cancel()
		chore(ctx)
	}()
	return true
}

func (c *chores) finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running--; c.running == 0 {
		c.abandon()
		close(c.idle)
	}
}

// wait lets chores run until ctx ends, and returns when none is left.
func (c *chores) wait(ctx context.Context) error {
	c.mu.Lock()
	idle, abandon := c.idle, c.abandon
	c.mu.Unlock()
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		abandon()
		<-idle
		return ctx.Err()
	}
}

// turns lets one goroutine at a time work on a key. The zero value is ready.
type turns[K comparable] struct {
	mu    sync.Mutex
	taken map[K]chan struct{}
}

func (t *turns[K]) take(ctx context.Context, key K) (release func(), err error) {
	for {
		t.mu.Lock()
		freed, taken := t.taken[key]
		if !taken {
			break
		}
		t.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer t.mu.Unlock()
	if t.taken == nil {
		t.taken = map[K]chan struct{}{}
	}
	t.taken[key] = make(chan struct{})
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		close(t.taken[key])
		delete(t.taken, key)
	}, nil
}
