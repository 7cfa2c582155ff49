package front

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

const (
	watchEvery = 100 * time.Millisecond
	// A wait this long counts as a stall.
	stallAfter = time.Second
	// A round this late spoils round-trip samples.
	lateAfter = watchEvery + 150*time.Millisecond
	// A round this late means that we were paused, not that clients were slow.
	pausedAfter = 2 * time.Second
	// While observing, a connection is closed only after this many timeouts, as any server would.
	observedTimeouts = 10
	// A stalled connection's path is sampled every so many rounds.
	roundsPerSample = 5
)

const (
	slowHeaders = "request headers timed out"
	slowReader  = "response not read in time"
)

// pulse records when the watchdog last ran, and last ran late, which is how we
// notice that our own process was held up.
type pulse struct{ last, late atomic.Pointer[time.Time] }

func (p *pulse) beat(now time.Time) (gap time.Duration) {
	if last := p.last.Swap(&now); last != nil {
		gap = now.Sub(*last)
	}
	if gap > lateAfter {
		p.late.Store(&now)
	}
	return gap
}

func (p *pulse) stalledSince(since, now time.Time) bool {
	last, late := p.last.Load(), p.late.Load()
	return last != nil && now.Sub(*last) > lateAfter || late != nil && late.After(since)
}

// wait is something that the client owes us.
type wait struct {
	offence string
	since   time.Time
	limit   time.Duration
}

// watchdog enforces every timeout.
type watchdog struct {
	round          int
	now, resumedAt time.Time
	waits          []wait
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
		if w.now = time.Now(); s.pulse.beat(w.now) > pausedAfter {
			w.resumedAt = w.now
			continue
		}
		for _, c := range s.snapshot() {
			w.inspect(c)
		}
	}
}

func (w *watchdog) inspect(c *conn) {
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
		if w.timeOut(&c.party, *overdue, c.link.sample().Excuse()) {
			c.cut(w.now, "timed out")
		}
		return
	}
	// A request that has begun to arrive gets its time, but dripping one control
	// frame after another does not keep a connection for ever.
	if l, idle := c.slot.Limits(), c.idleFor(w.now); idle >= l.IdleTimeout && (len(w.waits) == 0 || idle >= l.IdleTimeout+l.HeaderTimeout) {
		c.close()
	}
}

// overdue tells the guard whether p is stalling, probes its link meanwhile if it
// has one, and returns a wait that has run out.
func (w *watchdog) overdue(p *party, l link) (overdue *wait) {
	var oldest *wait
	for i := range w.waits {
		wait := &w.waits[i]
		waited := w.now.Sub(wait.since)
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
		if excuse == "" {
			p.offend(w.now, overdue.offence)
		} else {
			p.server.Counters.Waived.Add(1)
			p.record(w.now, journal.Waived, overdue.offence+" on a "+excuse)
			g.Waive(w.now, &p.slot)
		}
	}
	return !g.Observing() || w.now.Sub(overdue.since) >= observedTimeouts*overdue.limit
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
