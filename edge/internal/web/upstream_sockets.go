package web

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/fair"
)

// TookSocket implements [upstream.Sharer].
func (x *exchange) TookSocket() {
	x.forwardedAt = time.Now()
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	x.socketSince = x.forwardedAt
}

// MakeRoom implements [upstream.Sharer].
func (x *exchange) MakeRoom() bool {
	s, now := x.conn.server, time.Now()
	key, class := s.Guard.Standing(now, &x.client.Slot, netip.Addr{})
	return !s.Guard.Observing() && s.socketHolders.MakeRoom(now, key, class, s.socketHoldings)
}

func (s *Server) socketHoldings() (all []*fair.Holding) {
	var holders []*exchange
	for _, l := range s.Conns() {
		c := l.Session.(*conn)
		c.mu.Lock()
		for _, x := range c.exchanges {
			if !x.socketSince.IsZero() {
				x.shared.Store(true)
				holders, all = append(holders, x), append(all, &fair.Holding{Since: x.socketSince, GiveUp: x.giveUpSocket})
			}
		}
		c.mu.Unlock()
	}
	now := time.Now()
	for i, x := range holders {
		all[i].Key, all[i].Class = s.Guard.Standing(now, &x.client.Slot, netip.Addr{})
	}
	return all
}

func (x *exchange) giveUpSocket() bool {
	now := time.Now()
	if x.Ending(now) {
		return false
	}
	x.Abort(now, "gave way while the upstream's sockets are all taken")
	return true
}
