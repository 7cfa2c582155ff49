package guard

import (
	"net/netip"
	"slices"
	"testing"
)

func TestWaiversShrinkTheCapForAWhileAndNeverBan(t *testing.T) {
	s := newFixture(t, "hashiverse", nil)
	slot := s.try(client, 0, Admit)
	capAt := func(ms, want int) {
		t.Helper()
		if st := s.Explain(at(ms), slot.Addr()); st.ConnectionCap != want || st.Score != 0 {
			t.Errorf("at %d: cap %d and score %v, want %d and 0", ms, st.ConnectionCap, st.Score, want)
		}
	}
	for range 3 {
		s.Waive(at(0), slot)
	}
	capAt(0, 61)
	capAt(10_000, 62)
	capAt(30_000, 64)
	for range 1000 {
		s.Waive(at(30_000), slot)
	}
	capAt(30_000, 8)
	s.series(client, 30_000, 100, 30_600, Admit)
	s.try(client, 30_700, AddressFull)
	capAt(30_000+640_000, 64)
	s.nobodyBanned()
}

func TestHoldingScoresOnlyInARunAndNeverBans(t *testing.T) {
	s := newFixture(t, "hashiverse", nil)
	slot := s.try(client, 0, Admit)
	var scored []bool
	for _, holding := range []bool{true, true, false, true, true, true} {
		scored = append(scored, s.NoteDelayedReply(at(0), slot, holding))
	}
	if slices.Index(scored, true) != 5 || s.Explain(at(0), netip.MustParseAddr(client)).Score != 2 {
		t.Errorf("scored %v", scored)
	}
	for range 100 {
		s.NoteDelayedReply(at(0), slot, true)
	}
	s.Report(at(0), slot.Offence("one mishap", 5, ""))
	s.NoteDelayedReply(at(0), slot, true)
	s.nobodyBanned()
	s.Report(at(0), slot.Offence("and another", 5, ""))
	s.bannedUntil(300_000)
}
