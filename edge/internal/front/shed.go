package front

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

const (
	// A client may be about to use a connection that has only just fallen idle.
	shedAfterIdle = time.Second
	// Enough for a handshake from the far side of the world.
	shedAfterWaiting = 2 * time.Second
	// Ranking visits every connection, so a flood must not be able to ask for it often.
	rankEvery = 250 * time.Millisecond
)

// shedder ranks idle connections, those of the heaviest subnet first.
type shedder struct {
	mu       sync.Mutex
	rankedAt time.Time
	queue    []candidate
}

type candidate struct {
	conn   *conn
	weight int
}

// makeRoom closes an idle or stalled connection of a heavier subnet, if a full host is all
// that keeps addr out.
func (s *Server) makeRoom(now time.Time, addr netip.Addr) {
	// Accepting may wake before the watchdog does.
	s.noticePause(now)
	weight, ok := s.Guard.Contender(now, addr)
	if !ok || s.Guard.Observing() {
		return
	}
	sh := &s.shedder
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if now.Sub(sh.rankedAt) >= rankEvery {
		sh.rankedAt, sh.queue = now, s.rankIdle(now)
	}
	for len(sh.queue) > 0 && sh.queue[0].weight > weight {
		c := sh.queue[0].conn
		sh.queue = sh.queue[1:]
		if c.dispensable(now) && s.Guard.Weight(&c.slot) > weight && c.end(s.Guard.Undo, false) {
			s.Counters.Shed.Add(1)
			c.record(now, journal.Closed, "idle or stalled while the host is full")
			return
		}
	}
}

func (s *Server) rankIdle(now time.Time) (idle []candidate) {
	for _, c := range s.snapshot() {
		if c.dispensable(now) {
			idle = append(idle, candidate{c, s.Guard.Weight(&c.slot)})
		}
	}
	slices.SortFunc(idle, func(a, b candidate) int { return cmp.Compare(b.weight, a.weight) })
	return idle
}

func (c *conn) dispensable(now time.Time) bool {
	var waits [4]wait
	return c.idleFor(now) >= shedAfterIdle ||
		slices.ContainsFunc(c.appendWaits(waits[:0]), func(w wait) bool { return now.Sub(w.since) >= max(shedAfterWaiting, w.limit/4) })
}
