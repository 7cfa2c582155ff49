package agent

import (
	"context"
	"sync"
	"time"
)

const (
	maxTasks    = 64
	taskTimeout = 5 * time.Minute
)

// tasks runs work that the user does not wait for.
type tasks struct {
	mu      sync.Mutex
	running int
	ctx     context.Context // of those running
	abandon context.CancelFunc
	idle    chan struct{} // closed while nothing runs
}

func newTasks() *tasks {
	c := &tasks{idle: make(chan struct{}), abandon: func() {}}
	close(c.idle)
	return c
}

// start drops the task if too many run. The next reader will find it again.
func (c *tasks) start(task func(context.Context)) (started bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running >= maxTasks {
		return false
	}
	if c.running++; c.running == 1 {
		c.idle = make(chan struct{})
		c.ctx, c.abandon = context.WithCancel(context.Background())
	}
	ctx, cancel := context.WithTimeout(c.ctx, taskTimeout)
	go func() {
		defer c.finish()
		defer cancel()
		task(ctx)
	}()
	return true
}

func (c *tasks) finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running--; c.running == 0 {
		c.abandon()
		close(c.idle)
	}
}

// wait lets tasks run until ctx ends, and returns when none is left.
func (c *tasks) wait(ctx context.Context) error {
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

// keyedLock lets one goroutine at a time work on a key. The zero value is ready.
type keyedLock[K comparable] struct {
	mu    sync.Mutex
	taken map[K]chan struct{}
}

func (t *keyedLock[K]) take(ctx context.Context, key K) (release func(), err error) {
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
