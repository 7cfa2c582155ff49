package services

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/logs"
	"github.com/hv-edge/hv-edge/kernel"
)

const (
	// ShieldFor is how long an SSH login keeps automatic bans, other hosts' and CrowdSec's away from its address.
	ShieldFor   = 24 * time.Hour
	mostShields = 10_000
	// sessionAge is far beyond the time that sshd allows for logging in.
	sessionAge = time.Hour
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
	if s.byAddr[addr].Sub(now) > ShieldFor-time.Minute {
		return false
	}
	if s.byAddr == nil {
		s.byAddr = map[netip.Addr]time.Time{}
	}
	s.byAddr[addr] = now.Add(ShieldFor)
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

// erase forgets the addresses in prefix.
func (s *shields) erase(prefix netip.Prefix) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byAddr, func(addr netip.Addr, _ time.Time) bool { return prefix.Contains(addr) })
}

// ShieldedSources returns the source of each shielded address.
func (w *Watcher) ShieldedSources(now time.Time) (sources []netip.Prefix) {
	for addr := range w.shields.all(now) {
		sources = append(sources, w.Limits.For(addr).Source(addr))
	}
	return sources
}

// shield also lifts the automatic and remote bans that the login has crossed with.
func (w *Watcher) shield(now time.Time, s *service, addr netip.Addr) {
	if !w.shields.raise(now, addr) {
		return
	}
	w.unsaved = true
	w.welcome(s, addr, now.Add(ShieldFor))
	crossed := slices.DeleteFunc(w.Table.Covering(cidr.Single(addr)), func(b bans.Ban) bool {
		return b.Origin != bans.Auto && b.Origin != bans.Remote || !b.Running(now)
	})
	w.Table.Remove(crossed)
	for _, b := range crossed {
		if b.Origin == bans.Remote {
			w.OnRemoteLifted(now, b.Prefix)
		}
	}
}

func (w *Watcher) welcome(s *service, addr netip.Addr, until time.Time) {
	if s.isSSH() {
		_ = w.firewall.Welcome(s.Name, kernel.Entry{Prefix: s.guard.Source(addr), Expires: until}) // Otherwise it has a stranger's limits.
	}
}

// renewShields keeps a shield up for as long as its address has a session.
func (w *Watcher) renewShields(now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.services {
		if !s.isSSH() {
			continue
		}
		for _, r := range s.reports(func(addr netip.Addr) bool { return w.shields.until(addr).After(now) }) {
			if now.Sub(r.Opened) >= sessionAge {
				w.shield(now, s, cidr.Canonical(r.Remote.Addr()))
			}
		}
	}
}

// shieldSessions finds the logins of those who are connected at the first start, such as whoever is setting us up.
func (r logReader) shieldSessions(ctx context.Context) {
	w, s, open := r.w, r.s, map[netip.Addr]bool{}
	w.mu.Lock()
	w.refresh(time.Now())
	for _, report := range s.reports(func(netip.Addr) bool { return true }) {
		open[cidr.Canonical(report.Remote.Addr())] = true
	}
	w.mu.Unlock()
	each := func(lines []byte) {
		findings := r.scan(lines).Findings
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, f := range findings {
			if f.Kind == detect.Success && open[f.Addr] {
				w.loggedIn(time.Now(), s, f.Addr)
			}
		}
	}
	switch {
	case len(open) == 0:
	case s.files != nil:
		s.files.Earlier(each)
	default:
		logs.EarlierInJournal(ctx, s.spec().JournalMatches(), s.position.Since, each)
	}
}
