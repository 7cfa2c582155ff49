package guard

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func (s *fixture) blockList(prefixes ...string) {
	var list []netip.Prefix
	for _, p := range prefixes {
		list = append(list, netip.MustParsePrefix(p))
	}
	s.table.SetLists([]bans.BlockList{{Set: cidr.SetOf(list...), Typed: true}})
}

func TestTheFirstFailingCheckNamesTheVerdict(t *testing.T) {
	s := newFixture(t, "strict", func(s *setup) { s.Connections = 10 })
	s.blockList("203.0.113.0/24", "0.0.0.0/8")
	s.series(client, 0, 100, 900, Admit)
	s.Report(at(900), s.open[0].Offence("test", BanNow, ""))
	s.try("0.0.0.0", 1000, Invalid)
	s.try("203.0.113.1", 1000, Blacklisted)
	s.try(client, 1000, GlobalFull)
	s.closeOldest(1000, 1)
	s.try("::ffff:"+client, 1000, Banned)
}

func TestWhoIsExemptFromWhat(t *testing.T) {
	s := newFixture(t, "strict", func(s *setup) {
		s.allow("203.0.113.0/28", bans.AllowListed)
		s.allow("192.0.2.0/30", bans.AllowProxy)
		s.AttemptsPerProxy, s.ConnectionsPerProxy = 30, 20
	})
	s.blockList("203.0.113.0/24", "203.0.113.1/32", "127.0.0.0/8", "127.0.0.9/32", "192.0.2.0/24", "192.0.2.2/32")
	s.series("203.0.113.1", 0, 1, 200, Admit)
	s.series("127.0.0.1", 0, 1, 200, Admit)
	s.try("127.0.0.9", 0, Blacklisted)
	s.try("192.0.2.2", 0, Blacklisted)
	s.series("192.0.2.1", 0, 1, 19, Admit)
	s.series("192.0.2.1", 20, 1, 29, AddressFull)
	s.try("192.0.2.1", 30, Rate)
	for _, slot := range s.open {
		s.Report(at(300), slot.Offence("test", BanNow, ""))
	}
	s.nobodyBanned()
}

func TestSubnetRateCountsAdmissionsOnly(t *testing.T) {
	s := newFixture(t, "strict", nil)
	for i := range 100 {
		s.Undo(at(i), s.try(fmt.Sprintf("192.0.2.%d", i), i, Admit))
	}
	for i := range 50 {
		s.try(fmt.Sprintf("192.0.2.%d", 100+i), 4000, SubnetRate)
	}
	s.try("192.0.2.200", 5000, SubnetRate)
	s.try("192.0.2.200", 5001, Admit)
	s.nobodyBanned()
}

func TestUndoCostsNothingAndASlotIsFreedOnce(t *testing.T) {
	s := newFixture(t, "strict", nil)
	for ms := 0; ms < 1000; ms += 100 {
		slot := s.try(client, ms, Admit)
		s.Undo(at(ms), slot)
		s.Release(at(ms), slot)
	}
	s.Release(at(1000), s.try(client, 1000, Rate))
	if live := s.Usage().Connections; live != 0 {
		t.Errorf("%d live", live)
	}
}

func TestTheWholeLadder(t *testing.T) {
	s, ms := newFixture(t, "strict", nil), 0
	for _, minutes := range []int{1, 5, 15, 60, 360, 1440, 1440} {
		s.flood(client, ms)
		ms += 1000 + minutes*60_000
		s.bannedUntil(ms)
	}
}

func TestAFullBanTableStillRefusesAFlood(t *testing.T) {
	s := newFixture(t, "strict", func(s *setup) { s.AutoBans = 1 })
	s.flood("198.18.1.1", 0)
	s.flood("198.18.2.1", 2000)
	s.try("198.18.2.1", 3100, Rate)
	if counts := s.Usage().Counts; counts.Bans != 1 || counts.Unrecorded != 2 {
		t.Fatalf("%+v", counts)
	}
	s.flood("198.18.2.1", 61000)
	s.bannedUntil(122000)
}

func TestLimitsAndPrefixLengthsPerNetwork(t *testing.T) {
	s := newFixture(t, "strict", func(s *setup) {
		carrier := s.Limits
		carrier.AttemptsPerSource, carrier.ConnectionsPerSource, carrier.IPv6SourceBits = 40, 40, 56
		s.networks = map[netip.Prefix]limits.Limits{netip.MustParsePrefix("2001:db8:c::/48"): carrier}
	})
	for i := range 40 {
		s.try(fmt.Sprintf("2001:db8:c:%x::1", i), 100*i, Admit)
	}
	s.try("2001:db8:c:ff::1", 4000, Rate)
	if ban := s.bannedUntil(64000); ban.Prefix.String() != "2001:db8:c::/56" {
		t.Errorf("banned %v", ban.Prefix)
	}
	s.flood("2001:db8:d::1", 0)
}

func TestKnownSourcesHaveAReserveAndSkipTightening(t *testing.T) {
	s := newFixture(t, "hashiverse", func(s *setup) { s.Connections, s.ReservePerSubnet, s.ConnectionsPerSource = 100, 0.5, 8 })
	s.makeKnown(client, 0)
	s.makeKnown("203.0.113.1", 0)
	s.makeKnown("192.0.2.1", 0)
	for i := range 80 {
		s.try(fmt.Sprintf("198.18.%d.1", i), 0, Admit)
	}
	s.series("198.19.0.1", 0, 100, 300, Admit)
	s.try("198.19.0.1", 400, AddressFull)
	s.series("192.0.2.1", 100, 100, 600, Admit)

	s.try("198.19.1.1", 1000, GlobalFull)
	s.series(client, 1000, 100, 1400, Admit)
	s.try(client, 1500, GlobalFull)
	s.series("203.0.113.1", 1000, 100, 1400, Admit)
	s.try("192.0.2.1", 1500, GlobalFull)
	if weight, ok := s.NeedsRoom(at(1500), netip.MustParseAddr("198.18.0.2")); !ok || weight != 1 {
		t.Errorf("contender: %d, %v", weight, ok)
	}
	if _, ok := s.NeedsRoom(at(1500), netip.MustParseAddr("198.19.0.1")); ok {
		t.Error("a source at its own cap may not displace others")
	}
}

func TestSweepForgetsOnlyTheQuiet(t *testing.T) {
	s := newFixture(t, "hashiverse", nil)
	s.makeKnown("198.18.1.1", 0)
	s.try("198.18.2.1", 0, Admit)
	for _, step := range []struct{ ms, sources, subnets, known int }{
		{5000, 2, 2, 1}, {5001, 2, 1, 1}, {299_999, 2, 1, 1}, {300_000, 1, 1, 1}, {3_600_001, 1, 1, 0},
	} {
		s.Sweep(at(step.ms))
		if u := s.Usage(); u.Sources != step.sources || u.Subnets4 != step.subnets || u.Known != step.known {
			t.Errorf("at %d: %+v", step.ms, u)
		}
	}
}

// Whatever happens, the caps hold, and closing everything leaves nothing counted.
func TestRandomTrafficKeepsTheBooks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	s := newFixture(t, "hashiverse", func(s *setup) {
		s.Connections, s.Sources, s.ConnectionsPerSource, s.ConnectionsPerSubnet = 40, 24, 3, 8
		s.AttemptsPerSource, s.Ladder, s.SoftBan = 6, []time.Duration{time.Second}, time.Second
	})
	var open []*Slot
	for ms := range 100_000 {
		now := at(ms * 7)
		if len(open) == 0 || random.IntN(3) == 0 {
			slot := new(Slot)
			if s.Admit(now, Attempt{Addr: netip.AddrFrom4([4]byte{198, 18, byte(random.IntN(12)), byte(random.IntN(5))})}, slot) == Admit {
				open = append(open, slot)
			}
		} else {
			i := random.IntN(len(open))
			[]func(){
				func() { s.Paid(now, open[i]) },
				func() { s.Report(now, open[i].Offence("test", 5, "")) },
				func() { s.Stall(now, open[i], i%2 == 0) },
				func() { s.HoldBody(open[i], 100) },
				func() { s.Request(now, open[i]) },
				func() { s.Sweep(now) },
				func() { s.Release(now, open[i]); open = append(open[:i], open[i+1:]...) },
			}[random.IntN(7)]()
		}
		perSource, perSubnet := map[netip.Addr]int{}, map[netip.Prefix]int{}
		for _, slot := range open {
			perSource[slot.addr]++
			perSubnet[slot.subnet.Key]++
			if !slot.source.Key.Contains(slot.addr) || perSource[slot.addr] > 3 || perSubnet[slot.subnet.Key] > 8 {
				t.Fatalf("step %d: %v is counted under %v, or over a cap", ms, slot.addr, slot.source.Key)
			}
		}
		if u := s.Usage(); u.Connections != len(open) || u.Connections > 40 || u.Sources > 24 {
			t.Fatalf("step %d: %d open, %+v", ms, len(open), u)
		}
	}
	for _, slot := range open {
		s.Release(at(day), slot)
	}
	s.Sweep(at(2 * day))
	if u := s.Usage(); u.Connections+u.Sources+u.Subnets4+u.BodyBytes+s.liveReserved != 0 || u.Bans == 0 {
		t.Errorf("%+v", u)
	}
}

// churn returns a step that admits and releases each of count sources in turn.
func churn(t testing.TB, count int) func() {
	s := newFixture(t, "hashiverse", nil)
	s.blockList("203.0.113.0/24")
	var slot Slot
	now, i := start, 0
	step := func() {
		now, i = now.Add(time.Millisecond), (i+1)%count
		if verdict := s.Admit(now, Attempt{Addr: netip.AddrFrom4([4]byte{10, byte(i), byte(i >> 8), byte(i >> 16)})}, &slot); verdict != Admit {
			t.Fatal(verdict)
		}
		s.Release(now, &slot)
	}
	for range 200_000 {
		step()
	}
	return step
}

func TestAdmitAndReleaseDoNotAllocate(t *testing.T) {
	for _, sources := range []int{1000, 1_000_000} {
		if allocations := testing.AllocsPerRun(1000, churn(t, sources)); allocations != 0 {
			t.Errorf("%d sources: %v allocations", sources, allocations)
		}
	}
}

func BenchmarkAdmitAndRelease(b *testing.B) {
	for _, sources := range []int{1000, 50_000, 1_000_000} {
		b.Run(fmt.Sprint(sources, " sources"), func(b *testing.B) {
			step := churn(b, sources)
			b.ReportAllocs()
			for b.Loop() {
				step()
			}
		})
	}
}

func TestAManualBanLeavesTheLadderAlone(t *testing.T) {
	s := newFixture(t, "strict", nil)
	if _, _, err := s.table.Add(start, []bans.Ban{{Prefix: netip.MustParsePrefix("198.51.100.0/24"), Expires: at(5000)}}); err != nil {
		t.Fatal(err)
	}
	s.try(client, 4999, Banned)
	s.flood(client, 5000)
	s.bannedUntil(66000)
}
