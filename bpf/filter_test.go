package bpf

import (
	"errors"
	"iter"
	"maps"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/hv-edge/hv-edge/bpf/bpftest"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

const guardedPort = 443

var (
	addr   = netip.MustParseAddr
	prefix = netip.MustParsePrefix

	forever time.Time
)

type entries = map[netip.Prefix]time.Time

func TestMain(m *testing.M) { nettest.Main(m) }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newFilter(tb testing.TB, capacity int) *Filter {
	tb.Helper()
	return loadWith(tb, Options{Capacity: capacity})
}

func loadWith(tb testing.TB, opts Options) *Filter {
	tb.Helper()
	f, err := Load(opts)
	if errors.Is(err, os.ErrPermission) {
		nettest.SkipOn(tb, err)
	}
	must(tb, err)
	tb.Cleanup(func() { must(tb, f.Close()) })
	f.CoverPorts([]uint16{guardedPort})
	return f
}

func drops(tb testing.TB, f *Filter, frame []byte) bool {
	tb.Helper()
	return programDrops(tb, f.Program(), frame)
}

func programDrops(tb testing.TB, program *ebpf.Program, frame []byte) bool {
	tb.Helper()
	verdict, err := program.Run(&ebpf.RunOptions{Data: frame})
	must(tb, err)
	if verdict != bpftest.Drop && verdict != bpftest.Pass && verdict != bpftest.Transmit {
		tb.Fatalf("verdict %d for % x", verdict, frame)
	}
	return verdict != bpftest.Pass
}

func expectDropped(t *testing.T, f *Filter, want bool, sources ...string) {
	t.Helper()
	for _, source := range sources {
		if got := drops(t, f, frameFrom(addr(source), tcp(guardedPort))); got != want {
			t.Errorf("%s: dropped = %v, want %v", source, got, want)
		}
	}
}

func readBans(t *testing.T, f *Filter) entries {
	t.Helper()
	bans := entries{}
	must(t, f.Bans(func(p netip.Prefix, expires time.Time) {
		if _, twice := bans[p]; twice {
			t.Errorf("%v is held twice", p)
		}
		bans[p] = expires
	}))
	return bans
}

// host returns the nth /32 or /64 of a sequence that is spread over the address space.
func host(family int, n uint32) netip.Prefix {
	if family == familyV4 {
		return netip.PrefixFrom(bpftest.Source(netip.IPv4Unspecified(), n), 32)
	}
	return netip.PrefixFrom(bpftest.Source(addr("2001:db8::"), n), 64)
}

// hosts yields bans of the first hosts, for an hour.
func hosts(family int, count uint32) iter.Seq2[netip.Prefix, time.Time] {
	expires := time.Now().Add(time.Hour)
	return func(yield func(netip.Prefix, time.Time) bool) {
		for n := range count {
			if !yield(host(family, n), expires) {
				return
			}
		}
	}
}

// crowd returns hosts that all share one bucket.
func crowd(f *Filter, family, size int) (hosts []netip.Prefix) {
	for n := uint32(1); len(hosts) < size; n++ {
		if p := host(family, n); f.tableFor(p).placeOf(p).bucket == 0 {
			hosts = append(hosts, p)
		}
	}
	return hosts
}

func until(expires time.Time, prefixes ...netip.Prefix) entries {
	bans := entries{}
	for _, p := range prefixes {
		bans[p] = expires
	}
	return bans
}

// longPast is over on any machine that has finished booting.
const longPast tick = 1

func putExpired(t *testing.T, f *Filter, p netip.Prefix) {
	t.Helper()
	must(t, f.put(p, longPast, readClock()))
}

func TestEntriesExpireUnattended(t *testing.T) {
	f := newFilter(t, 100)
	brief := append(crowd(f, familyV4, 10), crowd(f, familyV6, 6)...)
	brief = append(brief, prefix("2001:db9::/48"))
	allowed := prefix("2001:dba::1/128")
	must(t, f.Put(maps.All(entries{prefix("2001:dba::/64"): forever})))

	// wrong lists the entries that are not as they should be while running, or afterwards.
	wrong := func(running bool) (found []netip.Prefix) {
		for _, p := range brief {
			if drops(t, f, frameFrom(p.Addr(), tcp(guardedPort))) != running {
				found = append(found, p)
			}
		}
		if drops(t, f, frameFrom(allowed.Addr(), tcp(guardedPort))) == running {
			found = append(found, allowed)
		}
		return found
	}
	// A round that ran past the expiry proves nothing, so it is repeated with a longer one.
	var ends time.Time
	for term := 400 * time.Millisecond; ; term *= 2 {
		ends = time.Now().Add(term)
		must(t, f.Put(maps.All(until(ends, brief...))))
		must(t, f.SetAllowed(maps.All(until(ends, allowed))))
		if found := wrong(true); time.Now().Before(ends) {
			if len(found) > 0 {
				t.Errorf("not in force before their expiry: %v", found)
			}
			break
		}
	}
	// The kernel's clock is the subject, and this is the latest that an entry may end.
	time.Sleep(time.Until(ends) + tickLength + 100*time.Millisecond)
	if found := wrong(false); len(found) > 0 {
		t.Errorf("still in force after their expiry: %v", found)
	}
	if bans := readBans(t, f); len(bans) != 1 {
		t.Errorf("running bans = %v", bans)
	}
}

func TestTicks(t *testing.T) {
	now := instant{time.Now(), 1000 * tickLength}
	for left, want := range map[time.Duration]tick{
		-time.Hour: expired, 0: expired, 1: 1001, tickLength: 1001, tickLength + 1: 1002, 1<<63 - 1: never - 1,
	} {
		if got := now.tickOf(now.time.Add(left)); got != want {
			t.Errorf("%v left: tick %d, want %d", left, got, want)
		}
	}
}

func TestLongAndPermanentBansReadBack(t *testing.T) {
	f := newFilter(t, 100)
	in40Days, in10Years := time.Now().Add(40*24*time.Hour), time.Now().Add(3650*24*time.Hour)
	want := entries{
		prefix("0.0.0.0/32"): in40Days, prefix("255.255.255.255/32"): forever, prefix("10.0.0.0/8"): in10Years,
		prefix("::/64"): in10Years, prefix("2001:db8::/64"): forever, prefix("2001:db9::1/128"): in40Days,
	}
	expectDropped(t, f, false, "0.0.0.0", "::") // an empty slot is all zeros too
	must(t, f.Put(maps.All(want)))
	got := readBans(t, f)
	for p, expires := range want {
		expectDropped(t, f, true, p.Addr().String())
		if back, ok := got[p]; !ok || back.IsZero() != expires.IsZero() || back.Sub(expires).Abs() > 2*time.Second {
			t.Errorf("%v: read back %v (%v), want %v", p, back, ok, expires)
		}
	}
}

func TestExpiredPrefixesHideNothing(t *testing.T) {
	for _, source := range []netip.Addr{addr("203.0.113.77"), addr("2001:db8:1:2:3:4:5:6")} {
		f := newFilter(t, 1000)
		for bits := 1; bits <= source.BitLen(); bits++ {
			p := netip.PrefixFrom(source, bits).Masked()
			putExpired(t, f, p)
			must(t, f.allowed.put(p, longPast))
		}
		expectDropped(t, f, false, source.String())
		everyone := netip.PrefixFrom(source, 0).Masked()
		must(t, f.Put(maps.All(entries{everyone: forever})))
		expectDropped(t, f, true, source.String())
		must(t, f.allowed.put(everyone, never))
		expectDropped(t, f, false, source.String())
	}
}

func TestFamiliesStayApart(t *testing.T) {
	f := newFilter(t, 100)
	must(t, f.Replace(maps.All(until(forever, prefix("0.0.0.0/0")))))
	expectDropped(t, f, true, "32.1.13.184", "255.255.255.255")
	expectDropped(t, f, false, "2001:db8::", "::ffff:32.1.13.184")
	must(t, f.Replace(maps.All(until(forever, prefix("::/0")))))
	expectDropped(t, f, false, "32.1.13.184")
	expectDropped(t, f, true, "2001:db8::", "ffff::")
	must(t, f.Replace(maps.All(entries{})))
	for _, word := range f.settings.words[prefixesHintAt:] {
		if word != 0 {
			t.Fatal("an empty trie still has hints")
		}
	}
}

func TestFullTable(t *testing.T) {
	f := newFilter(t, 3)
	a, b, c, d := prefix("192.0.2.1/32"), prefix("2001:db8::/64"), prefix("10.0.0.0/8"), prefix("192.0.2.4/32")
	must(t, f.Put(maps.All(until(time.Now().Add(time.Hour), a, b, c))))
	if err := f.Put(maps.All(until(forever, d, a, c))); !errors.Is(err, ErrFull) {
		t.Errorf("Put into a full table: %v", err)
	}
	if bans := readBans(t, f); len(bans) != 3 || !bans[a].IsZero() || !bans[c].IsZero() {
		t.Errorf("a full table must still extend its bans: %v", bans)
	}
	if err := f.Replace(maps.All(until(forever, d, a, b, c))); !errors.Is(err, ErrFull) {
		t.Errorf("Replace with too many: %v", err)
	}
	expectDropped(t, f, true, "192.0.2.1", "2001:db8::9", "10.1.1.1")
	expectDropped(t, f, false, "192.0.2.4")

	for _, p := range []netip.Prefix{a, b, c} {
		putExpired(t, f, p)
	}
	must(t, f.Put(maps.All(until(forever, d, host(familyV4, 1), host(familyV6, 1)))))
	expectDropped(t, f, true, "192.0.2.4")
}

func TestCapacityOfAMillion(t *testing.T) {
	const capacity = 1 << 20
	f := newFilter(t, capacity)
	must(t, f.Replace(hosts(familyV4, capacity)))
	count := 0
	must(t, f.Bans(func(netip.Prefix, time.Time) { count++ }))
	if count != capacity {
		t.Errorf("read back %d bans", count)
	}
	for n := uint32(0); n < capacity; n += 499 {
		expectDropped(t, f, true, host(familyV4, n).Addr().String())
		expectDropped(t, f, false, host(familyV4, capacity+n).Addr().String())
	}
}

func TestBadInputChangesNothing(t *testing.T) {
	f := newFilter(t, 10)
	for _, bad := range []netip.Prefix{{}, prefix("192.0.2.1/24")} {
		list := maps.All(until(forever, prefix("192.0.2.9/32"), bad))
		for _, err := range []error{f.Put(list), f.Replace(list), f.SetAllowed(list)} {
			if err == nil || !strings.Contains(err.Error(), bad.String()) {
				t.Errorf("%v: %v", bad, err)
			}
		}
	}
	expectDropped(t, f, false, "192.0.2.9")
	for _, capacity := range []int{-1, maxCapacity + 1} {
		if _, err := Load(Options{Capacity: capacity}); err == nil {
			t.Errorf("capacity %d was accepted", capacity)
		}
	}
}

func TestOutsideWritesAreNoticedAndRepaired(t *testing.T) {
	wide, friend := prefix("10.0.0.0/8"), prefix("10.0.0.1/32")
	deleteFrom := func(m *ebpf.Map, p netip.Prefix) error { return m.Delete(trieKeyOf(p)) }
	for name, damage := range map[string]func(f *Filter, spilled netip.Prefix) error{
		"bucket":   func(f *Filter, _ netip.Prefix) error { return f.objects.Hosts6.Put(uint32(0), filterBucket{}) },
		"settings": func(f *Filter, _ netip.Prefix) error { return f.objects.Settings.Put(uint32(0), &filterSettings{}) },
		"spill":    func(f *Filter, p netip.Prefix) error { return deleteFrom(f.objects.Spill, p) },
		"prefixes": func(f *Filter, _ netip.Prefix) error { return deleteFrom(f.objects.Prefixes, wide) },
		"allowed":  func(f *Filter, _ netip.Prefix) error { return deleteFrom(f.objects.Allowed, friend) },
		"stranger": func(f *Filter, _ netip.Prefix) error {
			return f.objects.Hosts4.Put(uint32(1), filterBucket{Words: [8]uint64{7: 1<<64 - 1}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFilter(t, 100)
			bans := until(forever, append(crowd(f, familyV6, 5), wide)...)
			write := func() {
				f.CoverPorts([]uint16{guardedPort})
				must(t, errors.Join(f.SetAllowed(maps.All(until(forever, friend))), f.Replace(maps.All(bans)), f.Check()))
			}
			write()
			for spilled := range f.spill.entries {
				must(t, damage(f, spilled))
			}
			if f.Check() == nil {
				t.Error("Check saw nothing")
			}
			write()
			for p := range bans {
				expectDropped(t, f, true, p.Addr().String())
			}
			expectDropped(t, f, false, "10.0.0.1")
			if got := readBans(t, f); !maps.Equal(got, bans) {
				t.Errorf("bans = %v", got)
			}
		})
	}
}

func TestCounters(t *testing.T) {
	f := newFilter(t, 10)
	must(t, f.Put(maps.All(until(forever, prefix("192.0.2.1/32")))))
	small, jumbo := frameFrom(addr("192.0.2.1"), tcp(guardedPort)), frameFrom(addr("192.0.2.1"), transport(protoUDP, guardedPort, 8900))
	for _, frame := range [][]byte{small, jumbo, frameFrom(addr("192.0.2.2"), tcp(guardedPort))} {
		drops(t, f, frame)
	}
	got, err := f.Counters()
	must(t, err)
	if want := (Counters{Passed: 1, Dropped: 2, DroppedBytes: uint64(len(small) + len(jumbo))}); got != want {
		t.Errorf("counters = %+v, want %+v", got, want)
	}
}
