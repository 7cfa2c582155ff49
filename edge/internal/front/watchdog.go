package front

import (
	"context"
	"time"
)

const (
	watchEvery = 100 * time.Millisecond
	// A wait this long counts as a stall.
	stallAfter = time.Second
	// A round this late means that we were paused, not that clients were slow.
	pausedAfter = 2 * time.Second
)

// wait is something that the client owes us.
type wait struct {
	offence string
	since   time.Time
	limit   time.Duration
}

// watch enforces every timeout until ctx ends.
func (s *Server) watch(ctx context.Context) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	var resumedAt time.Time
	var waits []wait
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := time.Now()
		paused := now.Sub(last) > pausedAfter
		if last = now; paused {
			resumedAt = now
			continue
		}
		for _, c := range s.snapshot() {
			waits = c.appendWaits(waits[:0])
			c.inspect(now, waits, resumedAt)
		}
	}
}

func (c *conn) inspect(now time.Time, waits []wait, resumedAt time.Time) {
	stalled := false
	for _, w := range waits {
		waited := now.Sub(w.since)
		if waited < min(stallAfter, w.limit) {
			continue
		}
		if stalled = true; !c.stalled {
			c.stalled = true
			c.server.Guard.Stall(w.since, &c.slot)
		}
		if waited >= w.limit {
			c.timeOut(now, w, resumedAt)
			return
		}
	}
	if c.stalled && !stalled {
		c.stalled = false
		c.server.Guard.Unstall(now, &c.slot)
	}
	// A request that has begun to arrive gets its time, but dripping one control
	// frame after another does not keep a connection for ever.
	if l, idle := c.slot.Limits(), c.idleFor(now); idle >= l.IdleTimeout && (len(waits) == 0 || idle >= l.IdleTimeout+l.HeaderTimeout) {
		c.Close()
	}
}

// timeOut closes the connection, and scores it unless the wait spans a pause of ours.
func (c *conn) timeOut(now time.Time, w wait, resumedAt time.Time) {
	if w.since.After(resumedAt) {
		c.offend(now, w.offence)
	}
	c.cut(now, "timed out")
}

func (c *conn) appendWaits(waits []wait) []wait {
	l := c.slot.Limits()
	add := func(offence string, since time.Time, limit time.Duration) {
		if !since.IsZero() {
			waits = append(waits, wait{offence, since, limit})
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.handshakeSince.IsZero() {
		add("TLS handshake timed out", c.handshakeSince, l.HandshakeTimeout)
		return waits
	}
	const slowHeaders = "request headers timed out"
	add(slowHeaders, c.headSince, l.HeaderTimeout)
	if len(c.exchanges) == 0 {
		add(slowHeaders, c.recordSince, l.HeaderTimeout)
	}
	for _, x := range c.exchanges {
		add("request body timed out", x.upload.owedSince(), l.BodyTimeout)
		add("response not read in time", x.download.owedSince(), l.WriteTimeout)
	}
	return waits
}

// idleFor returns how long the connection has been without a request, or 0.
func (c *conn) idleFor(now time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.exchanges) > 0 || c.idleSince.IsZero() {
		return 0
	}
	return now.Sub(c.idleSince)
}
