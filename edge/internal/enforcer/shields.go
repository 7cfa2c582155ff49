package enforcer

import (
	"maps"
	"net/netip"
	"sync"
	"time"
)

const (
	// shieldFor is how long an SSH login keeps automatic bans away from its address.
	shieldFor   = 24 * time.Hour
	mostShields = 10_000
)

// shields holds the addresses that have lately logged in by SSH. It is safe for concurrent use, and takes no other lock.
type shields struct {
	mu     sync.Mutex
	byAddr map[netip.Addr]time.Time
}

// raise reports whether the shield now lasts much longer than it did.
func (s *shields) raise(now time.Time, addr netip.Addr) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byAddr[addr].Sub(now) > shieldFor-time.Minute {
		return false
	}
	if s.byAddr == nil {
		s.byAddr = map[netip.Addr]time.Time{}
	}
	s.byAddr[addr] = now.Add(shieldFor)
	if len(s.byAddr) > mostShields {
		oldest := addr
		for other, until := range s.byAddr {
			if until.Before(s.byAddr[oldest]) {
				oldest = other
			}
		}
		delete(s.byAddr, oldest)
	}
	return true
}

func (s *shields) until(addr netip.Addr) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byAddr[addr]
}

// cover reports whether a ban on prefix would hit a shielded address.
func (s *shields) cover(now time.Time, prefix netip.Prefix) bool {
	if prefix.IsSingleIP() {
		return s.until(prefix.Addr()).After(now)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for addr, until := range s.byAddr {
		if prefix.Contains(addr) && until.After(now) {
			return true
		}
	}
	return false
}

// all forgets those that have ended, and returns the rest.
func (s *shields) all(now time.Time) map[netip.Addr]time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byAddr, func(_ netip.Addr, until time.Time) bool { return !until.After(now) })
	return maps.Clone(s.byAddr)
}
