package listener

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// StallAfter is the length of a wait that counts as a stall.
const StallAfter = time.Second

// PausedTimeouts is how many timeouts more a reader gets while nothing is scarce: half an hour, by default.
const PausedTimeouts = 60

const (
	watchEvery = 100 * time.Millisecond
	// While observing, a connection is closed only after this many timeouts, as any server would.
	observedTimeouts = 10
	// A stalled connection's path is sampled every so many rounds.
	roundsPerSample = 5
	// A connection that stalls this many requests is as bad as a flood.
	manyStalls = 5
	// While nothing is scarce, a bad path, or a client that is working through its handshakes, gets this many timeouts more.
	slowTimeouts = 6
)

// watchdog enforces every timeout. Most connections keep us waiting for nothing, so it
// looks at them all only often enough to find a wait before it is a stall or runs
// out, and in the rounds between follows the busy ones.
type watchdog struct {
	guard                   *guard.Guard
	round                   int
	now, resumedAt, sweptAt time.Time
	busy                    []*Conn
	otherFill               float64
	waits                   []Wait
	// These describe the client that was looked at last.
	stalls   int
	patience float64
	hoards   bool
}

// Watch enforces the timeouts until ctx ends.
func (l *Listener) Watch(ctx context.Context) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	// A pause can come before the first round too.
	l.pauses.noteRound(time.Now())
	for w := (&watchdog{guard: l.Guard}); ; w.round++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			l.watchRound(w, time.Now())
		}
	}
}

func (l *Listener) watchRound(w *watchdog, now time.Time) {
	l.noticePause(now)
	w.now, w.resumedAt = now, l.pauses.noteRound(now)
	if l.OtherFill != nil {
		w.otherFill = l.OtherFill()
	}
	lim := l.Limits.For(netip.Addr{})
	soonest := min(StallAfter, lim.HandshakeTimeout, lim.HeaderTimeout, lim.BodyTimeout, lim.WriteTimeout, lim.IdleTimeout)
	if now.Sub(w.sweptAt) > soonest-watchEvery/2 {
		w.busy, w.sweptAt = l.Conns(), now
	}
	w.busy = slices.DeleteFunc(w.busy, func(c *Conn) bool { return c.Ended() || !w.inspect(c) })
}

// inspect reports whether the connection needs another look in the next round.
func (w *watchdog) inspect(c *Conn) (busy bool) {
	if link, migrates := c.Link.(MigratingLink); migrates {
		link.FollowMigration()
	}
	for _, r := range c.Session.Requests() {
		w.waits = r.AppendWaits(w.waits[:0])
		if overdue := w.overdue(r.Client(), nil); len(overdue) > 0 && w.timeOut(r.Client(), overdue[0], "") {
			r.Abort(w.now, "timed out")
		}
	}

	w.waits = c.Session.AppendWaits(w.waits[:0])
	if overdue := w.overdue(c.Client, c.Link); len(overdue) > 0 {
		w.endWaits(c, overdue)
		return true
	}
	l, idle := c.Slot.Limits(), min(c.Session.IdleFor(w.now), w.now.Sub(w.resumedAt))
	// A request that has begun to arrive gets its time, but one slow control
	// frame after another does not keep a connection for ever.
	if idle >= l.IdleTimeout && (len(w.waits) == 0 || idle >= l.IdleTimeout+l.HeaderTimeout) && !w.stillReading(c, idle) {
		c.Close()
	}
	return len(w.waits) > 0 || idle <= 0
}

// stillReading reports whether the end of a response waits in the kernel for a paused reader.
// Were we to close, the reader's next frame would reset the connection.
func (w *watchdog) stillReading(c *Conn, idle time.Duration) bool {
	patience, _ := w.guard.Patience(&c.Slot, w.otherFill)
	return idle < time.Duration(patience*float64(PausedTimeouts*c.Slot.Limits().WriteTimeout)) && c.Link.Sample().WindowClosed
}

// endWaits ends each overdue request on its own where that can be done, and else the connection.
func (w *watchdog) endWaits(c *Conn, overdue []Wait) {
	sample := c.Link.Sample()
	for _, wait := range slices.Backward(overdue) {
		slow := sample.Excuse() != "" || wait.Handshake && w.guard.ShookHandsSince(wait.Since, &c.Slot)
		if slow && w.now.Sub(wait.Since)-wait.Limit < time.Duration(w.patience*float64(slowTimeouts*wait.Limit)) {
			continue
		}
		// One stream that stalls beside others is no attack on the slots.
		lone := wait.Request != nil && w.patience > 0 && !w.hoards && w.stalls < manyStalls
		// Only observing lets a wait run out twice. A peer that is still sending slowly
		// would have come back and done so, but not one that has fallen silent.
		if lone || c.reportedAt.After(wait.Since) && sample.Silent >= wait.Limit {
			c.reportedAt = w.now
		}
		switch {
		case !w.timeOut(c.Client, wait, sample.Excuse()):
		case wait.Request != nil:
			wait.Request.Abort(w.now, "a request timed out")
		default:
			c.Cut(w.now, "timed out")
			return
		}
	}
}

// overdue tells the guard whether the client is stalling, probes its link meanwhile
// if it has one, and returns the waits that have run out.
func (w *watchdog) overdue(c *Client, link Link) (overdue []Wait) {
	var oldest time.Time
	probe, drips := false, false
	w.stalls = 0
	for _, wait := range w.waits {
		// What the client sent during a pause of ours is still to be read.
		waited, stallAfter := min(w.now.Sub(wait.Since), w.now.Sub(w.resumedAt)), min(StallAfter, wait.Limit)
		if waited < stallAfter {
			continue
		}
		if w.stalls++; w.stalls == 1 {
			w.patience, w.hoards = w.guard.Patience(&c.Slot, w.otherFill)
		}
		if w.stalls == 1 || wait.Since.Before(oldest) {
			oldest = wait.Since
		}
		drips = drips || wait.Harm == guard.Dripping
		if !w.hoards {
			waited -= time.Duration(w.patience * float64(wait.Grace))
		}
		if probe = probe || waited >= stallAfter; waited >= wait.Limit {
			overdue = append(overdue, wait)
		}
	}
	if stalled := w.stalls > 0; stalled && !c.stalled {
		w.guard.Stall(oldest, &c.Slot, drips)
	} else if !stalled && c.stalled {
		w.guard.Unstall(w.now, &c.Slot)
	}
	if link != nil && probe != c.probed {
		link.Probe(probe)
	} else if link != nil && probe && w.round%roundsPerSample == 0 {
		link.Sample()
	}
	c.stalled, c.probed = w.stalls > 0, probe
	return overdue
}

// timeOut scores a wait that has run out, unless the path or a pause of ours
// excuses it, and reports whether to close.
func (w *watchdog) timeOut(c *Client, overdue Wait, excuse string) (closes bool) {
	if w.now.Sub(c.reportedAt) >= overdue.Limit && overdue.Since.After(w.resumedAt) {
		c.reportedAt = w.now
		harm := overdue.Harm
		if w.stalls >= manyStalls {
			harm = guard.Flood
		} else if w.hoards {
			harm = guard.Hoarding
		}
		c.TimedOut(w.now, overdue.Rule, harm, excuse)
	}
	return !w.guard.Observing() || w.now.Sub(overdue.Since) >= observedTimeouts*overdue.Limit
}
