package bpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"os"
	"runtime"
	"time"

	"github.com/cilium/ebpf/ringbuf"
)

// exactDrops repeats EXACT_DROPS of src/sample.h.
const exactDrops = 256

// sampleBytes holds most of a second's samples when every CPU is flooded.
func sampleBytes() uint32 { return 256 << 10 << bits.Len(uint(min(runtime.NumCPU(), 32)-1)) }

// Drops returns how many frames bans have dropped from each address since the last call, which is
// due twice a second. Beyond 256 on one CPU in 0.27 s, it estimates them from a sample.
// It may be called during any other method.
func (f *Filter) Drops() (map[netip.Addr]uint64, error) {
	f.samples.SetDeadline(time.Unix(0, 1))
	drops := map[netip.Addr]uint64{}
	for record := new(ringbuf.Record); ; {
		if err := f.samples.ReadInto(record); errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("read the XDP samples: %w", err)
		}
		source, nth := netip.AddrFrom16([16]byte(record.RawSample)).Unmap(), binary.NativeEndian.Uint32(record.RawSample[16:])
		drops[source] += uint64(max(nth, exactDrops))
	}
	for source, shares := range drops {
		drops[source] = (shares + exactDrops/2) / exactDrops
	}
	return drops, nil
}
