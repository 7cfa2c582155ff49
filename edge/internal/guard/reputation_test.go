package guard

import (
	"net/netip"
	"testing"
	"time"
)

func TestThreeQuickOffencesBanOnTheSecondRung(t *testing.T) {
	s := newFixture(t, "strict", nil)
	slot := s.try(client, 0, Admit)
	s.Report(at(500), slot.Offence("first", 5, ""))
	s.Report(at(900), slot.Offence("second", 5, ""))
	s.nobodyBanned()
	s.Report(at(1499), slot.Offence("third", 5, ""))
	if ban := s.bannedUntil(301_499); ban.Count != 2 || ban.Reason != "third" {
		t.Errorf("%+v", ban)
	}
	for range 3 {
		s.Report(at(1500), slot.Offence("still in flight", 5, ""))
	}
	if score := s.Explain(at(1500), slot.Addr()).Score; score != 0 || len(s.made) != 1 {
		t.Errorf("score %v after the ban, and %d bans", score, len(s.made))
	}
}

func TestScoreDrainsByWholeSeconds(t *testing.T) {
	s := newFixture(t, "strict", nil)
	slot := s.try(client, 0, Admit)
	s.Report(at(300), slot.Offence("test", 5, ""))
	for ms, want := range map[int]float64{1299: 5, 1300: 4.5, 5300: 2.5, 60_000: 0} {
		if got := s.Explain(at(ms), slot.Addr()).Score; got != want {
			t.Errorf("at %d: %v, want %v", ms, got, want)
		}
	}
	for ms := 10_300; ms < 600_000; ms += 10_000 {
		s.Report(at(ms), slot.Offence("a mistake every ten seconds", 5, ""))
	}
	s.nobodyBanned()
}

func TestAStallStopsTheDrain(t *testing.T) {
	s := newFixture(t, "strict", nil)
	for ms := 0; ms < 24_300; ms += 8100 {
		s.nobodyBanned()
		slot := s.try(client, ms, Admit)
		s.Stall(at(ms), slot, false)
		s.Report(at(ms+8000), slot.Offence("timed out", 5, ""))
		s.Release(at(ms+8000), slot)
	}
	s.bannedUntil(324_200)
}

func TestTheDrainResumesAfterAStall(t *testing.T) {
	s := newFixture(t, "strict", nil)
	slot := s.try(client, 0, Admit)
	s.Report(at(0), slot.Offence("test", 5, ""))
	s.Stall(at(2000), slot, false)
	s.Unstall(at(20_000), slot)
	if got := s.Explain(at(22_000), slot.Addr()).Score; got != 3 {
		t.Errorf("score %v, want 3", got)
	}
}

func TestWorkPaysForAdmission(t *testing.T) {
	s := newFixture(t, "hashiverse", nil)
	for ms := range 10_000 {
		slot := s.try(client, ms, Admit)
		s.Paid(at(ms), slot)
		s.Release(at(ms), slot)
	}
	s.nobodyBanned()
}

func TestAConnectionIsRefundedOnce(t *testing.T) {
	s := newFixture(t, "hashiverse", nil)
	s.series(client, 0, 1, 4, Admit)
	twin := s.try(client, 4, Admit)
	for range 5 {
		s.Paid(at(10), twin)
	}
	if st := s.Explain(at(10), twin.Addr()); st.Attempts != 5 || st.SubnetAttempts != 5 {
		t.Errorf("%+v", st)
	}
}

func TestWhatEachProfileForgives(t *testing.T) {
	for _, c := range []struct {
		profile      string
		paid, served int
	}{{"strict", 2, 2}, {"hashiverse", 0, 2}, {"web", 0, 1}} {
		for want, reward := range map[*int]func(*Guard, time.Time, *Slot){&c.paid: (*Guard).Paid, &c.served: func(g *Guard, now time.Time, s *Slot) { g.Served(now, s, false) }} {
			s := newFixture(t, c.profile, nil)
			slot := s.try(client, 0, Admit)
			reward(s.Guard, at(1), slot)
			s.Release(at(2), slot)
			if got := s.Explain(at(2), slot.Addr()).Attempts; got != *want {
				t.Errorf("%s: %d attempts stand, want %d", c.profile, got, *want)
			}
		}
	}
}

func TestLackOfRoomLeavesNoStamp(t *testing.T) {
	s := newFixture(t, "hashiverse", nil)
	s.series(client, 0, 1, 63, Admit)
	s.series(client, 64, 5, 20_000, AddressFull)
	s.nobodyBanned()
}

func TestKnockingWithoutEndIsAFlood(t *testing.T) {
	s := newFixture(t, "hashiverse", nil)
	s.series(client, 0, 1, 63, Admit)
	s.series(client, 64, 1, 2063, AddressFull)
	if verdict := s.Admit(at(2064), Attempt{Addr: netip.MustParseAddr(client)}, new(Slot)); verdict != Rate {
		t.Error(verdict)
	}
	s.bannedUntil(62_064)
}

func TestSoftBansLastAMinuteAndDoNotClimb(t *testing.T) {
	for name, excuse := range map[string]func(*fixture, *Slot, int){
		"known":      func(s *fixture, _ *Slot, ms int) { s.makeKnown(client, ms) },
		"cross-site": func(s *fixture, slot *Slot, ms int) { s.MaybeBrowser(at(ms), slot) },
	} {
		s := newFixture(t, "hashiverse", nil)
		slot := s.try(client, 0, Admit)
		offend := func(ms int) {
			for range 3 {
				s.Report(at(ms), Offence{Addr: slot.Addr(), Rule: "junk", Weight: 5, Harm: Flood})
			}
		}
		for ms := 0; ms < 180_000; ms += 60_000 {
			excuse(s, slot, ms)
			offend(ms)
			if ban := s.bannedUntil(ms + 60_000); !ban.Soft || ban.Count != 0 {
				t.Errorf("%s: %+v", name, ban)
			}
		}
		// The excuse wears off.
		offend(day)
		s.bannedUntil(day + 300_000)
	}
}

func TestStrictHasNoSoftBans(t *testing.T) {
	s := newFixture(t, "strict", nil)
	slot := s.try(client, 0, Admit)
	s.MaybeBrowser(at(0), slot)
	s.Report(at(0), slot.Offence("test", BanNow, ""))
	if ban := s.bannedUntil(60_000); ban.Soft || ban.Count != 1 {
		t.Errorf("%+v", ban)
	}
}

func TestPardonClearsTheScore(t *testing.T) {
	for _, prefix := range []string{client + "/32", "198.51.0.0/16"} {
		s := newFixture(t, "strict", nil)
		slot := s.try(client, 0, Admit)
		s.Report(at(0), slot.Offence("test", 5, ""))
		s.Pardon(netip.MustParsePrefix(prefix))
		if st := s.Explain(at(0), slot.Addr()); st.Score != 0 || st.Attempts != 0 || st.Connections != 1 {
			t.Errorf("%s: %+v", prefix, st)
		}
	}
}

func TestTheFiftiethErrorInAWindowCloses(t *testing.T) {
	s := newFixture(t, "strict", nil)
	slot := s.try(client, 0, Admit)
	for _, ms := range []int{0, 60_000} {
		for range 49 {
			if s.ProtocolError(at(ms), slot) {
				t.Fatalf("closed early at %d", ms)
			}
		}
	}
	if !s.ProtocolError(at(119_999), slot) {
		t.Error("not closed")
	}
	s.nobodyBanned()
}

func TestExcessRequestsAreDelayedThenRefusedThenBanned(t *testing.T) {
	s := newFixture(t, "hashiverse", func(s *setup) { s.Requests, s.SoftBan = 20, 0 })
	slot := s.try(client, 0, Admit)
	expect := func(count, ms int, want Pace) {
		t.Helper()
		for range count {
			if got := s.Request(at(ms), slot); got != want {
				t.Fatalf("at %d: %+v, want %+v", ms, got, want)
			}
		}
	}
	expect(20, 0, Pace{})
	expect(1, 1000, Pace{Wait: 2 * time.Second})
	expect(1, 29_500, Pace{Wait: 501 * time.Millisecond})
	expect(14, 29_600, Pace{Refused: true, Wait: 401 * time.Millisecond})
	s.nobodyBanned()
	expect(1, 29_600, Pace{Refused: true, Wait: 401 * time.Millisecond})
	s.bannedUntil(329_600)
}

func TestAFullDelayQueueRefusesWithoutScoring(t *testing.T) {
	s := newFixture(t, "hashiverse", func(s *setup) { s.Requests, s.RequestSlack, s.DelayedRequests = 2, 1, 1 })
	slot := s.try(client, 0, Admit)
	for i := range 100 {
		if got := s.Request(at(0), slot); got.Refused != (i > 2) {
			t.Fatalf("request %d: %+v", i, got)
		}
	}
	s.nobodyBanned()
	if s.EndDelay(); s.Request(at(0), slot).Refused {
		t.Error("refused although the queue has room")
	}
}

func TestBodyBudget(t *testing.T) {
	const mib = 1 << 20
	s := newFixture(t, "hashiverse", func(s *setup) { s.BodyBytesInFlight, s.MaxBodyBytes = 8*mib, mib })
	var slots []*Slot
	for _, addr := range []string{"198.18.0.1", "198.18.0.2", "198.18.0.3", "198.18.0.4"} {
		slot := s.try(addr, 0, Admit)
		if slots = append(slots, slot); !s.HoldBody(slot, 2*mib) || s.HoldBody(slot, 1) {
			t.Fatalf("%s: want exactly a quarter of the budget", addr)
		}
	}
	late := s.try(client, 0, Admit)
	if !s.HoldBody(late, freeBodyBytes) || s.HoldBody(late, 1) {
		t.Fatal("want only a small body to fit a spent budget")
	}
	if s.Release(at(0), slots[0]); !s.HoldBody(late, mib) {
		t.Error("closing a connection did not free its bytes")
	}
}

func TestAnOffenceNeedsNoConnection(t *testing.T) {
	s := newFixture(t, "strict", nil)
	for _, addr := range []string{client, "127.0.0.1"} {
		for range 2 {
			s.Report(at(0), Offence{Addr: netip.MustParseAddr(addr), Service: "ssh", Rule: "failed login", Weight: 7.5, Evidence: "as root"})
		}
	}
	if ban := s.bannedUntil(300_000); len(s.made) != 1 || ban.Reason != "failed login: as root" {
		t.Errorf("%+v", s.made)
	}
}
