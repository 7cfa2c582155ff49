package listener

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/fair"
)

const (
	// A client may be about to use a connection that has only just fallen idle.
	shedAfterIdle = time.Second
	// Enough for a handshake from the far side of the world.
	shedAfterWaiting = 2 * time.Second
	// Ranking visits every connection, so a flood must not be able to ask for it often.
	rankEvery = 250 * time.Millisecond
)

// shedder ranks idle connections, those of the subnet that holds the most first.
type shedder struct {
	mu       sync.Mutex
	rankedAt time.Time
	queue    []candidate
	// busy ranks all connections, for when none is idle.
	busy fair.Holders
}

type candidate struct {
	conn *Conn
	held int
}

// makeRoom closes a connection, if a full host is all that keeps addr out: an idle or
// stalled one of a subnet that holds more, or else one of whoever holds the most.
func (l *Listener) makeRoom(now time.Time, addr netip.Addr) {
	held, ok := l.Guard.NeedsRoom(now, addr)
	if !ok || l.Guard.Observing() {
		return
	}
	sh := &l.shedder
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if now.Sub(sh.rankedAt) >= rankEvery {
		sh.rankedAt, sh.queue = now, l.rankIdle(now)
	}
	for len(sh.queue) > 0 && sh.queue[0].held > held {
		c := sh.queue[0].conn
		sh.queue = sh.queue[1:]
		if c.dispensable(now) && l.Guard.SubnetConnections(&c.Slot) > held && c.Drop(false) {
			l.Journal.Totals.Shed.Add(1)
			c.Record(now, events.Closed, "idle or stalled while the host is full")
			return
		}
	}
	key, class := l.Guard.StandingOf(now, addr)
	sh.busy.MakeRoom(now, key, class, func() []*fair.Holding { return l.holdings(now) })
}

func (l *Listener) holdings(now time.Time) (all []*fair.Holding) {
	for _, c := range l.Conns() {
		if l.Guard.Sheddable(&c.Slot) {
			h := &fair.Holding{Since: c.opened, GiveUp: c.giveWay}
			h.Key, h.Class = l.Guard.Standing(now, &c.Slot, netip.Addr{})
			all = append(all, h)
		}
	}
	return all
}

func (c *Conn) giveWay() bool {
	dropped := c.Drop(true)
	if dropped {
		c.listener.Journal.Totals.Shed.Add(1)
		c.Record(time.Now(), events.Closed, "gave way while the host is full")
	}
	return dropped
}

// CanMakeRoom reports whether a full host would close another connection to let addr in.
func (l *Listener) CanMakeRoom(now time.Time, addr netip.Addr) bool {
	held, ok := l.Guard.NeedsRoom(now, addr)
	return ok && slices.ContainsFunc(l.Conns(), func(c *Conn) bool { return c.dispensable(now) && l.Guard.SubnetConnections(&c.Slot) > held })
}

func (l *Listener) rankIdle(now time.Time) (idle []candidate) {
	for _, c := range l.Conns() {
		if c.dispensable(now) {
			idle = append(idle, candidate{c, l.Guard.SubnetConnections(&c.Slot)})
		}
	}
	slices.SortFunc(idle, func(a, b candidate) int { return cmp.Compare(b.held, a.held) })
	return idle
}

func (c *Conn) dispensable(now time.Time) bool {
	return c.Session.IdleFor(now) >= shedAfterIdle ||
		slices.ContainsFunc(c.Session.AppendWaits(nil), func(w Wait) bool { return now.Sub(w.Since) >= max(shedAfterWaiting, w.Limit/4) })
}
