package history

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

// BenchmarkTenMillion asks a history of ten million records from a million sources. One record
// in twenty is a ban with its evidence, one its end, and the rest are refusals.
func BenchmarkTenMillion(b *testing.B) {
	const records = 10_000_000
	source := func(n uint32) netip.Prefix {
		if n *= 2654435761; n%5 == 0 {
			return netip.PrefixFrom(netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}), 64)
		}
		return netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}), 32)
	}
	for _, span := range []time.Duration{30 * day, day} {
		s, random := open(b.TempDir(), always), rand.New(rand.NewPCG(1, 2))
		for i := range records {
			at := monday.Add(span / records * time.Duration(i))
			r := control.Record{Time: at, Event: "refused", Prefix: source(2 + random.Uint32N(1_000_000)), Reason: "rate", Count: random.Uint64N(1000)}
			switch {
			case i%250 == 2:
				r.Prefix = source(1)
			case i%20 == 0:
				r.Event, r.Origin, r.Reason, r.Service, r.Count, r.Rung, r.Expires = "banned", "auto", "bad request", "https", 0, 2, at.Add(time.Hour)
				r.Evidence = []control.Evidence{{
					Time: at, Count: 3, Service: "https", Port: 443, Rule: r.Reason, Method: "GET", Path: fmt.Sprintf("/plugins/%d/readme.txt", random.IntN(5000)),
					UserAgent: fmt.Sprint("Mozilla/5.0 (X11; Linux x86_64) Chrome/", random.IntN(50)), Fingerprint: "t13d1516h2_8daaf6152771_02713d6af862", KernelRTT: 31.5, AppRTT: 33.1,
				}}
			case i%20 == 1:
				r.Event, r.Origin, r.Reason = "expired", "auto", "bad request"
			}
			// A daemon writes small blocks, and packs them into these.
			if s.Add(r); i%blockRecords == blockRecords-1 {
				check(b, s.Flush())
			}
		}
		check(b, s.Close())
		files, err := s.list()
		check(b, err)
		var size int64
		for _, f := range files {
			size += f.size
		}
		measure := func(name string, ask func(*testing.B) int) {
			b.Run(fmt.Sprintf("%ddays/%s", span/day, name), func(b *testing.B) {
				debug.FreeOSMemory()
				check(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
				for b.Loop() {
					b.ReportMetric(float64(ask(b)), "found")
				}
				status, err := os.ReadFile("/proc/self/status")
				check(b, err)
				var peak float64
				_, rest, _ := strings.Cut(string(status), "VmHWM:")
				_, err = fmt.Sscan(rest, &peak)
				check(b, err)
				b.ReportMetric(peak/1024, "MiB-resident")
				b.ReportMetric(float64(size>>20), "MiB-on-disk")
			})
		}
		for name, n := range map[string]uint32{"address": 77, "constant-address": 1} {
			measure(name, func(b *testing.B) (found int) {
				check(b, s.Read(b.Context(), Query{Prefix: source(n)}, func(control.Record) error { found++; return nil }))
				return found
			})
		}
		measure("report", func(b *testing.B) int {
			r, err := s.Report(b.Context(), monday, monday.Add(day), nowhere)
			check(b, err)
			return int(r.Traffic[len(Traffic)].Total)
		})
	}
}
