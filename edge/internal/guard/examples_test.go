package guard

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

// These timelines pin the strict profile to the millisecond.

func TestWindowAndExpiry(t *testing.T) {
	s := newFixture(t, "strict", nil)
	s.series(client, 0, 100, 900, Admit)
	s.try(client, 1000, Rate)
	s.bannedUntil(61000)
	s.try(client, 60999, Banned)
	s.try(client, 61000, AddressFull)
	s.closeOldest(61100, 1)
	s.try(client, 61200, Admit)
}

func TestAnIPv6SourceIsItsSlash64(t *testing.T) {
	s := newFixture(t, "strict", nil)
	for i := range 10 {
		s.try(fmt.Sprintf("2001:db8::%d", i+1), 100*i, Admit)
	}
	s.try("2001:db8::ffff", 1000, Rate)
	if ban := s.bannedUntil(61000); ban.Prefix.String() != "2001:db8::/64" {
		t.Errorf("banned %v", ban.Prefix)
	}
	s.try("2001:db8:0:1::1", 1000, Admit)
}

func TestBurstHalvesTheCeiling(t *testing.T) {
	s := newFixture(t, "strict", nil)
	s.series(client, 0, 10, 40, Admit)
	s.try(client, 50, Rate)
	s.bannedUntil(60050)
}

func TestOneGapEndsABurst(t *testing.T) {
	s := newFixture(t, "strict", nil)
	s.series(client, 0, 10, 40, Admit)
	s.series(client, 90, 10, 100, Admit)
	s.try(client, 110, Rate)
	s.bannedUntil(60110)
}

func TestShortLivedConnectionsCountTwice(t *testing.T) {
	s := newFixture(t, "strict", nil)
	for ms := 0; ms <= 2000; ms += 500 {
		s.try(client, ms, Admit)
		s.closeOldest(ms+100, 1)
	}
	s.try(client, 2500, Rate)
	s.bannedUntil(62500)
}

func TestWindowEdges(t *testing.T) {
	// Each connection lives exactly as long as it must to escape the penalty.
	attempts := func(gap, count int) *fixture {
		s := newFixture(t, "strict", nil)
		for i := range count {
			if i >= 4 {
				s.closeOldest((i-4)*gap+2000, 1)
			}
			s.try(client, i*gap, Admit)
		}
		return s
	}
	s := attempts(500, 10)
	s.try(client, 5000, Rate)
	s.bannedUntil(65000)
	attempts(501, 30).nobodyBanned()
}

func TestRetriesDoNotExtendABanAndTheNextTakesTheNextRung(t *testing.T) {
	s := newFixture(t, "strict", nil)
	s.series(client, 0, 100, 900, Admit)
	s.try(client, 1000, Rate)
	s.series(client, 1100, 100, 30000, Banned)
	s.closeOldest(30000, 10)
	s.series(client, 30100, 100, 60900, Banned)
	s.bannedUntil(61000)
	s.series(client, 61000, 100, 61900, Admit)
	s.try(client, 62000, Rate)
	s.bannedUntil(362000)
}

func TestTheCountDecaysOneRungAWeek(t *testing.T) {
	s := newFixture(t, "strict", func(s *setup) {
		s.stored = []bans.Ban{{Prefix: netip.MustParsePrefix(client + "/32"), Count: 3, LastOffence: at(0), Expires: at(900_000)}}
	})
	const later = 7*day + 1000
	s.flood(client, later)
	if ban := s.bannedUntil(later + 1000 + 900_000); ban.Count != 3 {
		t.Errorf("count %d", ban.Count)
	}
}

func TestTighteningAndLoopback(t *testing.T) {
	s := newFixture(t, "strict", func(s *setup) { s.Connections, s.Tighten = 20, true })
	for i := range 9 {
		s.try(fmt.Sprintf("203.0.113.%d", i+1), 0, Admit)
	}
	s.series(client, 1000, 1000, 5000, Admit)
	s.try(client, 6000, AddressFull)
	s.closeOldest(6500, 1)
	s.try(client, 7000, Admit)
	s.series("127.0.0.1", 8000, 1, 8005, Admit)
	s.try("127.0.0.1", 8006, GlobalFull)
}

func TestSubnetCapAndProxy(t *testing.T) {
	s := newFixture(t, "strict", func(s *setup) { s.allow("192.0.2.200/32", bans.AllowProxy) })
	for i := range 50 {
		s.try(fmt.Sprintf("192.0.2.%d", i+1), 10*i, Admit)
	}
	s.try("192.0.2.51", 500, SubnetFull)
	s.series("192.0.2.200", 1000, 1, 1059, Admit)
	s.closeOldest(3000, 1)
	s.try("192.0.2.51", 3100, Admit)
	s.nobodyBanned()
}

func TestEvictionSparesLiveSourcesAndBans(t *testing.T) {
	s := newFixture(t, "strict", func(s *setup) { s.Sources = 2 })
	const a, b, c, d = "198.18.1.1", "198.18.2.1", "198.18.3.1", "198.18.4.1"
	s.try(a, 0, Admit)
	s.open = nil
	s.series(b, 100, 10, 140, Admit)
	s.try(b, 150, Rate)
	s.bannedUntil(60150)
	s.closeOldest(200, 5)
	s.try(c, 300, Admit)
	s.try(d, 400, TableFull)
	s.try(b, 500, Banned)
}
