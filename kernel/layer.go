package kernel

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
)

// layerState is one layer's backend and its health.
type layerState struct {
	driver
	// backend is nil, and unused says why, when the layer is not in use.
	backend layer.Backend
	unused  string
	// keptList means that it started with an earlier run's entries.
	keptList bool

	// fault is why a write may not be in force. stale is the damage of a layer that has been restored, and awaits a rewrite.
	fault, stale error
	rewrite      *rewrite
	nextCheck    time.Time
	nextRetry    time.Time
	pause        time.Duration
	repairs      uint64
	// logged limits the log lines when another program keeps undoing our repairs.
	logged rate.Sometimes

	stats                                      layer.Stats
	packets, bytes, datagrams, syns, wouldDrop counter
}

// note keeps the first fault until a repair.
func (l *layerState) note(fault error) {
	if l.fault == nil {
		l.fault = fault
	}
}

// unfinished returns the damage that a rewrite has yet to undo, if any.
func (l *layerState) unfinished() error {
	if l.rewrite != nil {
		return l.rewrite.damage
	}
	return l.stale
}

// counter is a running total of a kernel counter that a repair may reset.
type counter struct {
	total, last uint64
}

func (c *counter) observe(value uint64) {
	if value < c.last {
		c.last = 0
	}
	c.total += value - c.last
	c.last = value
}

// readStats keeps the last figures if the layer is too damaged to give new ones.
func (l *layerState) readStats() {
	if stats, err := l.backend.Stats(); err == nil {
		l.stats = stats
		l.packets.observe(stats.DroppedPackets)
		l.bytes.observe(stats.DroppedBytes)
		l.datagrams.observe(stats.DroppedDatagrams)
		l.syns.observe(stats.DroppedSYNs)
		l.wouldDrop.observe(stats.WouldDrop)
	}
}

func (c change) apply(l *layerState) error {
	if l.rewrite != nil {
		for _, e := range c.put {
			l.rewrite.changed[e.Prefix] = struct{}{}
		}
		for _, prefix := range c.remove {
			l.rewrite.changed[prefix] = struct{}{}
		}
	}
	// Removals go first, to make room.
	if len(c.remove) > 0 {
		if err := l.backend.Delete(c.remove); err != nil {
			return err
		}
	}
	if adder, ok := l.backend.(layer.Adder); ok && c.fresh {
		return adder.Add(c.put)
	}
	if len(c.put) > 0 {
		return l.backend.Put(c.put)
	}
	return nil
}
