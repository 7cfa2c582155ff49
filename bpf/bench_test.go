package bpf

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/hv-edge/hv-edge/bpf/bpftest"
	"golang.org/x/sys/unix"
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

// BenchmarkSampling gives the ratio of a drop's time to that without sampling. The two take turns,
// and the time of the flood's own program, measured with one that only drops, is taken off both.
func BenchmarkSampling(b *testing.B) {
	empty, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Flags: unix.BPF_F_XDP_HAS_FRAGS,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, bpftest.Drop), asm.Return()},
	})
	for family, name := range []string{"IPv4", "IPv6"} {
		for _, bans := range []uint32{1, 100_000} {
			b.Run(fmt.Sprintf("%s/%d", name, bans), func(b *testing.B) {
				with, without := loadWith(b, Options{}), loadWith(b, Options{unsampled: 1})
				must(b, errors.Join(err, with.Put(hosts(family, bans)), without.Put(hosts(family, bans))))
				flood := bpftest.Flood{Frame: frameFrom(host(family, 0).Addr(), syn(guardedPort)), Count: bans, Frames: 500_000}
				var times [3][]float64
				for b.Loop() {
					for i, program := range []*ebpf.Program{with.Program(), without.Program(), empty} {
						_, each, err := flood.Run(program, true)
						must(b, err)
						times[i] = append(times[i], float64(each))
					}
					_, err := with.Drops()
					must(b, err)
				}
				// The kernel gives whole nanoseconds, so this is the mean of the middle half.
				typical := func(i int) (mean float64) {
					slices.Sort(times[i])
					middle := times[i][len(times[i])/4 : len(times[i])-len(times[i])/4]
					for _, each := range middle {
						mean += each / float64(len(middle))
					}
					return mean
				}
				b.ReportMetric(typical(0)-typical(2), "ns/op")
				b.ReportMetric((typical(0)-typical(2))/(typical(1)-typical(2)), "ratio")
			})
		}
	}
}
