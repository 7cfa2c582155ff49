package bpf

import (
	"fmt"
	"testing"

	"github.com/hv-edge/hv-edge/bpf/bpftest"
)

// BenchmarkDrop times the program alone, to compare two versions of it. "make bench" compares it with a peer.
func BenchmarkDrop(b *testing.B) {
	const frames = 500_000
	for family, name := range []string{"IPv4", "IPv6"} {
		for _, bans := range []uint32{1, 100_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/%d", name, bans), func(b *testing.B) {
				// As in a daemon that gets its list after it has started.
				f := loadWith(b, Options{Capacity: 1 << 19, Overflow: 1 << 20, Spare4: 1_000_000})
				must(b, f.Put(hosts(family, bans)))
				flood := bpftest.Flood{Frame: frameFrom(host(family, 0).Addr(), syn(guardedPort)), Count: bans, Frames: frames}
				var total float64
				for b.Loop() {
					verdict, each, err := flood.Run(f.Program(), true)
					if must(b, err); verdict != bpftest.Drop {
						b.Fatalf("verdict %d", verdict)
					}
					flood.Seed++
					total += float64(each.Nanoseconds())
				}
				b.ReportMetric(total/float64(b.N), "ns/op")
			})
		}
	}
}
