package guard

import (
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func at(ms int) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }

const (
	client = "198.51.100.7"
	day    = 24 * 60 * 60 * 1000
)

// setup is what a test may change before the guard is made.
type setup struct {
	limits.Limits
	limits.Host
	networks map[netip.Prefix]limits.Limits
	stored   []bans.Ban
	allowed  []bans.AllowEntry
}

func (s *setup) allow(prefix string, kind bans.AllowKind) {
	s.allowed = append(s.allowed, bans.AllowEntry{Prefix: netip.MustParsePrefix(prefix), Kind: kind})
}

// fixture drives a guard with times in milliseconds.
type fixture struct {
	testing.TB
	*Guard
	table *bans.Table
	// open holds the admitted slots, oldest first.
	open []*Slot
	made []bans.Ban
}

func newFixture(t testing.TB, profile string, change func(*setup)) *fixture {
	t.Helper()
	var s setup
	var err error
	if s.Limits, s.Host, err = limits.Profile(profile); err != nil {
		t.Fatal(err)
	}
	s.allow("127.0.0.0/8", bans.AllowLoopback)
	if change != nil {
		change(&s)
	}
	sc := &fixture{TB: t, table: bans.NewTable(s.Host, s.stored)}
	allowed := new(bans.AllowList)
	allowed.Set(s.allowed)
	sc.Guard = New(Config{
		Limits: limits.NewLive(s.Host, s.Limits, s.networks), Bans: sc.table, Allow: allowed, Start: start,
		OnKnown: func(netip.Prefix, time.Time) {},
	})
	sc.table.Subscribe(func(e bans.Event) {
		if e.Kind == bans.Banned {
			sc.made = append(sc.made, e.Ban)
		}
	})
	return sc
}

// try makes one attempt, and returns its slot.
func (s *fixture) try(addr string, ms int, want Verdict) *Slot {
	s.Helper()
	slot := new(Slot)
	if foreseen := s.Explain(at(ms), netip.MustParseAddr(addr)).Verdict; foreseen != want && want != TableFull {
		s.Errorf("%s at %d: explained as %v, want %v", addr, ms, foreseen, want)
	}
	if got := s.Admit(at(ms), Attempt{Addr: netip.MustParseAddr(addr)}, slot); got != want {
		s.Fatalf("%s at %d: %v, want %v", addr, ms, got, want)
	}
	if want == Admit {
		s.open = append(s.open, slot)
	}
	return slot
}

// series makes an attempt at first, then every step up to last.
func (s *fixture) series(addr string, first, step, last int, want Verdict) {
	s.Helper()
	for ms := first; ms <= last; ms += step {
		s.try(addr, ms, want)
	}
}

func (s *fixture) closeOldest(ms, count int) {
	for _, slot := range s.open[:count] {
		s.Release(at(ms), slot)
	}
	s.open = s.open[count:]
}

// bannedUntil checks the newest automatic ban, and returns it.
func (s *fixture) bannedUntil(ms int) bans.Ban {
	s.Helper()
	if len(s.made) == 0 {
		s.Fatalf("no ban, want one until %d", ms)
	}
	ban := s.made[len(s.made)-1]
	if !ban.Expires.Equal(at(ms)) {
		s.Fatalf("banned until %d, want %d", ban.Expires.Sub(start).Milliseconds(), ms)
	}
	return ban
}

func (s *fixture) nobodyBanned() {
	s.Helper()
	if len(s.made) > 0 {
		s.Fatalf("banned: %+v", s.made)
	}
}

// flood earns a ban under the strict limits, from ms to ms+1000, and closes its connections.
func (s *fixture) flood(addr string, ms int) {
	s.Helper()
	s.open = nil
	s.series(addr, ms, 100, ms+900, Admit)
	s.try(addr, ms+1000, Rate)
	s.closeOldest(ms+1000, 10)
}

// makeKnown has addr pay for three requests.
func (s *fixture) makeKnown(addr string, ms int) {
	s.Helper()
	slot := s.try(addr, ms, Admit)
	for range 3 {
		s.Paid(at(ms), slot)
	}
	s.Release(at(ms), slot)
}
