package supervisor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// Silence is counted in ticks, so that a pause of the enforcer's own, or of the whole host, counts once.
const (
	pingEvery, tick = 150 * time.Millisecond, 100 * time.Millisecond
	// A worker that is short of CPU or waits for the disk is no better off for being replaced.
	idleTicks, busyTicks = 5, 100
)

// watch ends the worker if it stops answering.
func (c *child) watch() {
	if c.process == nil {
		return
	}
	for c.answersPing() {
		select {
		case <-c.link.Done():
			return
		case <-time.After(pingEvery):
		}
	}
	c.kill(errSilent)
}

func (c *child) answersPing() bool {
	answered := make(chan error, 1)
	go func() {
		_, err := worker.Ping.Call(context.Background(), c.link, ipc.None{})
		answered <- err
	}()
	for idle, ticks := 0, 0; idle < idleTicks && ticks < busyTicks; {
		select {
		case err := <-answered:
			return err == nil || errors.Is(err, ipc.ErrClosed)
		case <-time.After(tick):
		}
		if c.link.Behind() {
			continue
		}
		if ticks++; isIdle(c.process.Pid) {
			idle++
		}
	}
	return false
}

// isIdle reports whether no thread of a process runs, waits for a core or waits for the disk.
func isIdle(pid int) bool {
	threads, err := procfs.AllThreads(pid)
	return err == nil && !slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
		stat, _ := thread.Stat() // A thread that has just ended does not run.
		return stat.State == "R" || stat.State == "D"
	})
}
