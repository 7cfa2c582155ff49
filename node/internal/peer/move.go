package peer

import (
	"net/netip"
	"time"
)

// Move puts another address in the record.
func (s *Self) Move(to netip.AddrPort, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record.Address != to.String() {
		s.record.Address = to.String()
		s.sign(now)
	}
}
