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

const (
	watchEvery = 100 * time.Millisecond
	// While observing, a connection is closed only after this many timeouts, as any server would.
	observedTimeouts = 10
	// A stalled connection's path is sampled every so many rounds.
	roundsPerSample = 5
)

// watchdog enforces every timeout. Most connections keep us waiting for nothing, so it
// looks at them all only often enough to find a wait before it is a stall or runs
// out, and in the rounds between follows the busy ones.
type watchdog struct {
	guard                   *guard.Guard
	round                   int
	now, resumedAt, sweptAt time.Time
	busy                    []*Conn
	waits                   []Wait
}

// Watch enforces the timeouts until ctx ends.
func (l *Listener) Watch(ctx context.Context) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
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
		if overdue := w.overdue(r.Client(), nil); overdue != nil && w.timeOut(r.Client(), *overdue, "") {
			r.Abort(w.now, "timed out")
		}
	}

	w.waits = c.Session.AppendWaits(w.waits[:0])
	if overdue := w.overdue(c.Client, c.Link); overdue != nil {
		sample := c.Link.Sample()
		// Only observing lets a wait run out twice. A peer that is still sending slowly
		// would have come back and done so, but not one that has fallen silent.
		if c.reportedAt.After(overdue.Since) && sample.Silent >= overdue.Limit {
			c.reportedAt = w.now
		}
		if w.timeOut(c.Client, *overdue, sample.Excuse()) {
			c.Cut(w.now, "timed out")
		}
		return true
	}
	l, idle := c.Slot.Limits(), min(c.Session.IdleFor(w.now), w.now.Sub(w.resumedAt))
	// A request that has begun to arrive gets its time, but one slow control
	// frame after another does not keep a connection for ever.
	if idle >= l.IdleTimeout && (len(w.waits) == 0 || idle >= l.IdleTimeout+l.HeaderTimeout) {
		c.Close()
	}
	return len(w.waits) > 0 || idle <= 0
}

// overdue tells the guard whether the client is stalling, probes its link meanwhile
// if it has one, and returns a wait that has run out.
func (w *watchdog) overdue(c *Client, link Link) (overdue *Wait) {
	var oldest *Wait
	for i := range w.waits {
		wait := &w.waits[i]
		// What the client sent during a pause of ours is still to be read.
		waited := min(w.now.Sub(wait.Since), w.now.Sub(w.resumedAt))
		if waited >= min(StallAfter, wait.Limit) && (oldest == nil || wait.Since.Before(oldest.Since)) {
			oldest = wait
		}
		if waited >= wait.Limit {
			overdue = wait
		}
	}
	if stalled := oldest != nil; stalled != c.stalled {
		if c.stalled = stalled; stalled {
			w.guard.Stall(oldest.Since, &c.Slot)
		} else {
			w.guard.Unstall(w.now, &c.Slot)
		}
		if link != nil {
			link.Probe(stalled)
		}
	} else if stalled && link != nil && w.round%roundsPerSample == 0 {
		link.Sample()
	}
	return overdue
}

// timeOut scores a wait that has run out, unless the path or a pause of ours
// excuses it, and reports whether to close.
func (w *watchdog) timeOut(c *Client, overdue Wait, excuse string) (closes bool) {
	if w.now.Sub(c.reportedAt) >= overdue.Limit && overdue.Since.After(w.resumedAt) {
		c.reportedAt = w.now
		c.TimedOut(w.now, overdue.Rule, excuse)
	}
	return !w.guard.Observing() || w.now.Sub(overdue.Since) >= observedTimeouts*overdue.Limit
}
