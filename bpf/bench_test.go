package bpf

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
)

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

// loadYardsticks loads src/bench.c, to draw sources from the given range of hosts.
func loadYardsticks(b testing.TB, bans, first, sources uint32) *benchObjects {
	spec, err := loadBench()
	must(b, err)
	spec.Maps[benchMapPlainBans].MaxEntries = bans
	must(b, errors.Join(spec.Variables[benchVarFirstSource].Set(first), spec.Variables[benchVarSources].Set(sources)))
	var objects benchObjects
	must(b, spec.LoadAndAssign(&objects, nil))
	b.Cleanup(func() { objects.Close() })
	keys := make([]uint32, bans)
	for n := range bans {
		keys[n] = be.Uint32(host(familyV4, n).Addr().AsSlice())
	}
	_, err = objects.PlainBans.BatchUpdate(keys, make([]uint64, bans), nil)
	must(b, err)
	return &objects
}

// BenchmarkFrame takes turns between the filter, a bare hash map look-up and a
// bare XDP_DROP, and reports the median of each. All include making up the source.
func BenchmarkFrame(b *testing.B) {
	for family, name := range []string{familyV4: "IPv4", familyV6: "IPv6"} {
		for _, bans := range []uint32{100_000, 1_000_000} {
			for _, traffic := range []struct {
				name           string
				first, sources uint32
				verdict        uint32
			}{
				{"drop-random", 0, bans, xdpDrop},
				{"pass-random", bans, 1 << 30, xdpPass},
				{"drop-one", 1, 1, xdpDrop},
				{"pass-one", bans, 1, xdpPass},
			} {
				b.Run(fmt.Sprintf("%s/%d/%s", name, bans, traffic.name), func(b *testing.B) {
					f := newFilter(b, max(defaultCapacity, int(bans)))
					must(b, f.Replace(hosts(family, bans)))
					// A real allow list always holds the host's own addresses.
					must(b, f.SetAllowed(maps.All(until(forever, prefix("192.0.2.1/32"), prefix("2a00::1/128"), prefix("::1/128")))))
					must(b, errors.Join(f.Budgets().SetPorts([]uint16{guardedPort}), f.Budgets().SetRates(usualRates)))
					frame := frameFrom(host(family, 0).Addr(), tcp(guardedPort))
					compare(b, f, loadYardsticks(b, bans, traffic.first, traffic.sources), frame, traffic.verdict, traffic.verdict)
				})
			}
		}
	}
}

// BenchmarkBudget measures packets that are metered, beside 100,000 bans of others.
func BenchmarkBudget(b *testing.B) {
	const bans = 100_000
	for family, name := range []string{familyV4: "IPv4", familyV6: "IPv6"} {
		for _, traffic := range []struct {
			name    string
			payload payload
			sources uint32
		}{
			{"datagrams-random", transport(protoUDP, guardedPort, 32), 1 << 30},
			{"datagrams-one", transport(protoUDP, guardedPort, 32), 1},
			{"syns-random", syn(guardedPort), 1 << 30},
			{"syns-one", syn(guardedPort), 1},
		} {
			b.Run(name+"/"+traffic.name, func(b *testing.B) {
				f := newBudgeted(b, usualRates, Sizes{})
				must(b, f.Replace(hosts(family, bans)))
				yardsticks, frame := loadYardsticks(b, bans, bans, traffic.sources), frameFrom(host(family, 0).Addr(), traffic.payload)
				flood(b, f, yardsticks, frame, 2_000_000) // fills the table
				compare(b, f, yardsticks, frame, xdpDrop, xdpPass)
			})
		}
	}
}

func compare(b *testing.B, f *Filter, yardsticks *benchObjects, frame []byte, verdict, hashMapVerdict uint32) {
	const framesPerTurn = 1_000_000
	subjects := []struct {
		unit    string
		program *ebpf.Program
		verdict uint32
		times   []time.Duration
	}{
		{unit: "filter-ns", program: f.Program(), verdict: verdict},
		{unit: "hashmap-ns", program: yardsticks.HashMap, verdict: hashMapVerdict},
		{unit: "bare-ns", program: yardsticks.BareDrop, verdict: xdpDrop},
	}
	for b.Loop() {
		for i := range subjects {
			s := &subjects[i]
			must(b, yardsticks.Subject.Put(uint32(0), s.program))
			got, each, err := yardsticks.Randomise.Benchmark(frame, framesPerTurn, nil)
			must(b, err)
			if got != s.verdict {
				b.Fatalf("%s: verdict %d, want %d", s.unit, got, s.verdict)
			}
			s.times = append(s.times, each)
		}
	}
	b.ReportMetric(0, "ns/op") // hides the wall time of a turn
	for _, s := range subjects {
		slices.Sort(s.times)
		b.ReportMetric(float64(s.times[len(s.times)/2]), s.unit)
	}
}

func BenchmarkMillionBans(b *testing.B) {
	const count = 1_000_000
	f := newFilter(b, count)
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			must(b, f.Replace(hosts(familyV4, 0)))
			b.StartTimer()
			must(b, f.Replace(hosts(familyV4, count)))
		}
	})
	b.Run("check", func(b *testing.B) {
		must(b, f.Replace(hosts(familyV4, count)))
		for b.Loop() {
			must(b, f.Check())
		}
	})
}
