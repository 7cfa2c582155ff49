package bpf

import (
	"testing"

	"github.com/cilium/ebpf"

	"github.com/hv-edge/hv-edge/bpf/bpftest"
)

// The model knows nothing of buffers, so it holds wherever the first one ends.
func TestHeadersOutsideTheFirstBuffer(t *testing.T) {
	r := newReferee(t)
	next, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.ProgramArray, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	must(t, err)
	defer next.Close()
	for _, frame := range seedFrames() {
		// The cuts fall after Ethernet, in a tag, in each IP header, after each, and in the ports.
		for _, first := range []int{14, 16, 30, 34, 37, 50, 54, 57} {
			if first >= len(frame) || len(frame) > 512 {
				continue
			}
			scatter, err := bpftest.Scatter(int32(len(frame)), int32(first), next)
			must(t, err)
			r.drops = func(tb testing.TB, f *Filter, frame []byte) bool {
				must(tb, next.Put(uint32(0), f.Program()))
				return programDrops(tb, scatter, append(frame, make([]byte, bpftest.ScatterPadding-len(frame))...))
			}
			r.check(t, frame)
			must(t, scatter.Close())
		}
	}
}
