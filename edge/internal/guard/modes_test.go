package guard

import (
	"net/netip"
	"testing"
	"time"
)

func TestObservingDecidesAsUsualButLetsEveryoneIn(t *testing.T) {
	s := newFixture(t, "strict", func(s *setup) { s.Connections = 12 })
	s.SetMode(Observe)
	s.series(client, 0, 100, 900, Admit)
	flooding, banned := s.try(client, 1000, Rate), s.try(client, 1100, Banned)
	s.bannedUntil(61_000)
	if !flooding.Held() || !banned.Held() || s.MustClose(at(1100), banned) {
		t.Error("an observer refused or evicted")
	}
	if s.try("203.0.113.1", 1200, GlobalFull).Held() {
		t.Error("an observer went past the host's total")
	}
	s.SetMode(Normal)
	if !s.MustClose(at(1300), banned) || !s.MustClose(at(1300), s.open[0]) {
		t.Error("the ban did not take effect when observing ended")
	}
	s.Release(at(1300), flooding)
	s.Release(at(1300), banned)
	if s.closeOldest(1300, 10); s.Usage().Connections != 0 {
		t.Errorf("left over: %+v", s.Usage())
	}
}

func TestAttackModeTightensStrangersOnly(t *testing.T) {
	const known = "203.0.113.1"
	s := newFixture(t, "hashiverse", nil)
	s.makeKnown(known, 0)
	s.SetMode(Attack)
	s.series(client, 100, 100, 1600, Admit)
	s.try(client, 1700, AddressFull)
	s.series(known, 100, 100, 1700, Admit)
	if stranger, friend := s.open[1].Limits().HeaderTimeout, s.open[len(s.open)-1].Limits().HeaderTimeout; stranger != 4*time.Second || friend != 8*time.Second {
		t.Errorf("header timeouts of %v and %v", stranger, friend)
	}
	s.SetMode(Normal)
	s.try(client, 1800, Admit)
	s.nobodyBanned()
}

func TestTheRequestRateOfAnOpenConnectionFollowsTheMode(t *testing.T) {
	for _, c := range []struct {
		admitted, asking Mode
		served           int
	}{{Normal, Attack, 3}, {Attack, Attack, 3}, {Attack, Normal, 15}} {
		s := newFixture(t, "strict", nil)
		s.SetMode(c.admitted)
		slot, served := s.try(client, 0, Admit), 0
		for s.SetMode(c.asking); !s.Request(at(1), slot).Refused; {
			served++
		}
		if served != c.served {
			t.Errorf("admitted in %v, asking in %v: %d served, want %d", c.admitted, c.asking, served, c.served)
		}
	}
}

func TestAWatchedSocketCountsOnlyTowardItsSourceAndSubnet(t *testing.T) {
	s := newFixture(t, "strict", func(s *setup) { s.Connections = 1 })
	addr, slots := netip.MustParseAddr(client), make([]Slot, 11)
	for range 20 {
		for i := range slots {
			want := Admit
			if i == 10 {
				want = AddressFull
			}
			if got := s.Admit(at(0), Attempt{Addr: addr, Via: Watched}, &slots[i]); got != want {
				t.Fatalf("external %d: %v, want %v", i, got, want)
			}
		}
		s.try("203.0.113.1", 0, Admit)
		s.Undo(at(0), s.open[len(s.open)-1])
		s.Pardon(netip.MustParsePrefix("203.0.113.1/32"))
		for i := range slots {
			s.Release(at(0), &slots[i])
		}
	}
	if st := s.Explain(at(0), addr); st.Attempts+st.SubnetAttempts+st.Connections+st.SubnetConnections != 0 {
		t.Errorf("left over: %+v", st)
	}
	s.nobodyBanned()
}

func TestTheBacklogOfOurOwnPauseIsNoFlood(t *testing.T) {
	s := newFixture(t, "strict", nil)
	s.Resume(at(0))
	for range 200 {
		s.Release(at(1), s.try(client, 1, Admit))
	}
	s.nobodyBanned()
	s.flood(client, 1000)
	s.bannedUntil(62_000)
}
