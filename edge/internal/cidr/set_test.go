package cidr

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"
)

var now = time.Unix(2_000_000_000, 0)

type model map[netip.Prefix]time.Time

func (m model) add(p netip.Prefix, expires time.Time) {
	if old, ok := m[p]; !ok || expires.IsZero() || !old.IsZero() && expires.After(old) {
		m[p] = expires
	}
}

func TestSetsAgreeWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func() netip.Prefix {
		addr := netip.AddrFrom4([4]byte{192, 0, 2, byte(random.Uint32())})
		if random.IntN(2) == 0 {
			addr = netip.AddrFrom16([16]byte{0: 0x20, 15: byte(random.Uint32())})
		}
		return netip.PrefixFrom(addr, addr.BitLen()-random.IntN(7)).Masked()
	}
	var union Union
	whole := model{}
	for range 20 {
		var b SetBuilder
		want := model{}
		for range 60 {
			p, expires := pick(), []time.Time{{}, now, now.Add(time.Second), now.Add(time.Hour)}[random.IntN(4)]
			b.Add(p, expires)
			want.add(p, expires)
			whole.add(p, expires)
		}
		s, err := DecodeSet(b.Set().AppendTo(nil))
		if err != nil || !maps.Equal(maps.Collect(s.All()), want) {
			t.Fatalf("read back %v, want %v", err, want)
		}
		union = append(union, s)
		for range 100 {
			probe, inside, running, longest := pick(), model{}, 0, -1
			for p, expires := range want {
				if p.Overlaps(probe) && p.Bits() >= probe.Bits() {
					inside[p] = expires
				}
				if expires.Equal(now) {
					continue
				}
				if running++; p.Overlaps(probe) && p.Bits() <= probe.Bits() {
					longest = max(longest, p.Bits())
				}
			}
			if match, _, _ := s.Match(now, probe); match.Bits() != longest || s.Running(now) != running || !maps.Equal(maps.Collect(s.Within(probe)), inside) {
				t.Fatalf("%v matches %v, want a /%d; %d running, want %d; want %v inside", probe, match, longest, s.Running(now), running, inside)
			}
		}
	}
	if !maps.Equal(maps.Collect(union.All()), whole) {
		t.Error("the union differs from the map")
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(SetOf(netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("::2/128")).AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := DecodeSet(data)
		if err != nil {
			return
		}
		if lost, _ := s.Without(s, 0); lost > 0 || !bytes.Equal(s.AppendTo(nil), data) {
			t.Fatal("an accepted set cannot find its own entries, or is written differently")
		}
	})
}
