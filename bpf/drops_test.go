package bpf

import (
	"maps"
	"math"
	"net/netip"
	"testing"

	"github.com/hv-edge/hv-edge/bpf/bpftest"
)

func TestAFewDropsAreCountedExactly(t *testing.T) {
	f := newFilter(t, 100)
	must(t, f.Put(maps.All(entries{prefix("192.0.2.0/24"): forever, prefix("2001:db8::/64"): forever})))
	must(t, f.SetAllowed(maps.All(entries{prefix("192.0.2.9/32"): forever})))
	expectDropped(t, f, true, "192.0.2.1", "192.0.2.1", "192.0.2.2", "2001:db8::1:2")
	expectDropped(t, f, false, "192.0.2.9", "198.51.100.1")
	must(t, f.Budgets().SetObserve(true))
	expectDropped(t, f, false, "192.0.2.1")
	for _, want := range []map[netip.Addr]uint64{{addr("192.0.2.1"): 2, addr("192.0.2.2"): 1, addr("2001:db8::1:2"): 1}, {}} {
		got, err := f.Drops()
		if must(t, err); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestAFloodIsEstimatedForEachSource(t *testing.T) {
	const sources, frames = 4, 400_000
	f := newFilter(t, 100)
	must(t, f.Put(hosts(familyV4, sources)))
	_, _, err := bpftest.Flood{Frame: frameFrom(host(familyV4, 0).Addr(), syn(guardedPort)), Count: sources, Frames: frames}.Run(f.Program(), true)
	must(t, err)
	counters, err := f.Counters()
	must(t, err)
	got, err := f.Drops()
	must(t, err)
	var total float64
	for n := range uint32(sources) {
		// Six standard deviations.
		share := float64(got[host(familyV4, n).Addr()]) / float64(counters.Dropped)
		if total += share; math.Abs(share*sources-1) > 0.5 {
			t.Errorf("source %d has %.3f of %d drops", n, share, counters.Dropped)
		}
	}
	if t.Logf("estimated %.3f of the drops", total); math.Abs(total-1) > 0.1 {
		t.Fail()
	}
}
