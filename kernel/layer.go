package kernel

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/kernel/internal/mirror"
)

// A failed repair is tried again after a pause that doubles between these bounds.
const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 8 * time.Second
)

// layer is one driver's mirror and its condition.
type layer struct {
	driver
	// mirror is nil, and unused says why, when the layer is not in use.
	mirror mirror.Mirror
	unused string

	// fault is why the kernel may differ from the table.
	fault     error
	nextCheck time.Time
	nextRetry time.Time
	pause     time.Duration
	repairs   uint64
	// logged keeps a fight with another program out of the log.
	logged rate.Sometimes

	stats                                      mirror.Stats
	packets, bytes, datagrams, syns, wouldDrop counter
}

// note keeps the first fault until a repair.
func (l *layer) note(fault error) {
	if l.fault == nil {
		l.fault = fault
	}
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
func (l *layer) readStats() {
	if stats, err := l.mirror.Stats(); err == nil {
		l.stats = stats
		l.packets.observe(stats.DroppedPackets)
		l.bytes.observe(stats.DroppedBytes)
		l.datagrams.observe(stats.DroppedDatagrams)
		l.syns.observe(stats.DroppedSYNs)
		l.wouldDrop.observe(stats.WouldDrop)
	}
}

func (c change) apply(l *layer) error {
	// Removals go first, to make room.
	if len(c.remove) > 0 {
		if err := l.mirror.Delete(c.remove); err != nil {
			return err
		}
	}
	if adder, ok := l.mirror.(mirror.Adder); ok && c.fresh {
		return adder.Add(c.put)
	}
	if len(c.put) > 0 {
		return l.mirror.Put(c.put)
	}
	return nil
}
