package front

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

const (
	watchEvery = 100 * time.Millisecond
	// A wait this long counts as a stall.
	stallAfter = time.Second
	// While observing, a connection is closed only after this many timeouts, as any server would.
	observedTimeouts = 10
	// A stalled connection's path is sampled every so many rounds.
	roundsPerSample = 5
)

const (
	slowHeaders = "request headers timed out"
	slowReader  = "response not read in time"
)

// wait is something that the client owes us.
type wait struct {
	offence string
	since   time.Time
	limit   time.Duration
}

// watchdog enforces every timeout. Most connections owe nothing, so it looks at
// them all only often enough to find a wait before it is a stall or runs out,
// and in the rounds between follows the busy ones.
type watchdog struct {
	round                   int
	now, resumedAt, sweptAt time.Time
	busy                    []*conn
	waits                   []wait
}

func (s *Server) watch(ctx context.Context) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for w := new(watchdog); ; w.round++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		w.now = time.Now()
		s.noticePause(w.now)
		w.resumedAt = s.pulse.beat(w.now)
		l := s.Limits.For(netip.Addr{})
		soonest := min(stallAfter, l.HandshakeTimeout, l.HeaderTimeout, l.BodyTimeout, l.WriteTimeout, l.IdleTimeout)
		if w.now.Sub(w.sweptAt) > soonest-watchEvery/2 {
			w.busy, w.sweptAt = s.snapshot(), w.now
		}
		w.busy = slices.DeleteFunc(w.busy, func(c *conn) bool { return c.ended.Load() || !w.inspect(c) })
	}
}

// inspect reports whether the connection needs another look in the next round.
func (w *watchdog) inspect(c *conn) (busy bool) {
	if q, ok := c.link.(*quicLink); ok {
		q.followMigration()
	}
	for _, x := range c.forwarded() {
		c.mu.Lock()
		w.waits = x.appendWaits(w.waits[:0])
		c.mu.Unlock()
		if overdue := w.overdue(x.who, nil); overdue != nil && w.timeOut(x.who, *overdue, "") {
			x.abort(w.now, "timed out")
		}
	}

	w.waits = c.appendWaits(w.waits[:0])
	if overdue := w.overdue(&c.party, c.link); overdue != nil {
		sample := c.link.sample()
		// Only observing lets a wait run out twice. A peer that is still dripping
		// would have come back and done so, but not one that has fallen silent.
		if c.reportedAt.After(overdue.since) && sample.Silent >= overdue.limit {
			c.reportedAt = w.now
		}
		if w.timeOut(&c.party, *overdue, sample.Excuse()) {
			c.cut(w.now, "timed out")
		}
		return true
	}
	l, idle := c.slot.Limits(), min(c.idleFor(w.now), w.now.Sub(w.resumedAt))
	// A request that has begun to arrive gets its time, but dripping one control
	// frame after another does not keep a connection for ever.
	if idle >= l.IdleTimeout && (len(w.waits) == 0 || idle >= l.IdleTimeout+l.HeaderTimeout) {
		c.close()
	}
	return len(w.waits) > 0 || idle <= 0
}

// overdue tells the guard whether p is stalling, probes its link meanwhile if it
// has one, and returns a wait that has run out.
func (w *watchdog) overdue(p *party, l link) (overdue *wait) {
	var oldest *wait
	for i := range w.waits {
		wait := &w.waits[i]
		// What the client sent during a pause of ours is still to be read.
		waited := min(w.now.Sub(wait.since), w.now.Sub(w.resumedAt))
		if waited >= min(stallAfter, wait.limit) && (oldest == nil || wait.since.Before(oldest.since)) {
			oldest = wait
		}
		if waited >= wait.limit {
			overdue = wait
		}
	}
	if stalled := oldest != nil; stalled != p.stalled {
		if p.stalled = stalled; stalled {
			p.server.Guard.Stall(oldest.since, &p.slot)
		} else {
			p.server.Guard.Unstall(w.now, &p.slot)
		}
		if l != nil {
			l.probe(stalled)
		}
	} else if stalled && l != nil && w.round%roundsPerSample == 0 {
		l.sample()
	}
	return overdue
}

// timeOut scores a wait that has run out, unless the path or a pause of ours
// excuses it, and reports whether to close.
func (w *watchdog) timeOut(p *party, overdue wait, excuse string) (closes bool) {
	g := p.server.Guard
	if w.now.Sub(p.reportedAt) >= overdue.limit && overdue.since.After(w.resumedAt) {
		p.reportedAt = w.now
		p.offendUnless(w.now, overdue.offence, excuse)
	}
	return !g.Observing() || w.now.Sub(overdue.since) >= observedTimeouts*overdue.limit
}

// offendUnless scores a stall, or waives it if the path gives an excuse.
func (p *party) offendUnless(now time.Time, offence, excuse string) {
	if excuse == "" {
		p.offend(now, offence)
	} else if !p.ended.Load() {
		p.server.Counters.Waived.Add(1)
		p.record(now, journal.Waived, offence+" on a "+excuse)
		p.server.Guard.Waive(now, &p.slot)
	}
}

func appendWait(waits []wait, offence string, since time.Time, limit time.Duration) []wait {
	if since.IsZero() {
		return waits
	}
	return append(waits, wait{offence, since, limit})
}

// appendWaits adds what the connection's own peer owes.
func (c *conn) appendWaits(waits []wait) []wait {
	l := c.slot.Limits()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.handshakeSince.IsZero() {
		return appendWait(waits, "TLS handshake timed out", c.handshakeSince, l.HandshakeTimeout)
	}
	waits = appendWait(waits, slowHeaders, c.headSince, l.HeaderTimeout)
	if len(c.exchanges) == 0 {
		waits = appendWait(waits, slowHeaders, c.recordSince, l.HeaderTimeout)
	}
	if len(c.openStreams) <= len(c.exchanges) {
		c.unsentSince = time.Time{}
	} else if c.unsentSince.IsZero() {
		c.unsentSince = time.Now()
	}
	waits = appendWait(waits, slowReader, c.unsentSince, l.WriteTimeout)
	for _, x := range c.exchanges {
		if !x.isForwarded() {
			waits = x.appendWaits(waits)
		}
	}
	return waits
}

// forwarded returns the requests in flight that a proxy has sent for others.
func (c *conn) forwarded() (found []*exchange) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, x := range c.exchanges {
		if x.isForwarded() {
			found = append(found, x)
		}
	}
	return found
}

func (x *exchange) appendWaits(waits []wait) []wait {
	l := x.who.slot.Limits()
	waits = appendWait(waits, "request body timed out", x.upload.owedSince(), l.BodyTimeout)
	return appendWait(waits, slowReader, x.download.owedSince(), l.WriteTimeout)
}
