package path

import (
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/kernel/tcpinfo"
)

func TestVerdictsAndExcuses(t *testing.T) {
	const ms, lossy, dead = time.Millisecond, "on a lossy path", "on a dead path"
	l, _ := limits.Strict()
	for name, c := range map[string]struct {
		kernel  tcpinfo.Info
		app     time.Duration
		verdict Verdict
		excuse  string
	}{
		"near":                          {tcpinfo.Info{RTT: 99 * ms}, 110 * ms, Clean, ""},
		"distant":                       {tcpinfo.Info{RTT: 100 * ms}, 110 * ms, Far, ""},
		"sitting on its answer":         {tcpinfo.Info{RTT: 10 * ms}, 261 * ms, Holding, ""},
		"slow, but within the margin":   {tcpinfo.Info{RTT: 10 * ms}, 260 * ms, Clean, ""},
		"slow, but within the factor":   {tcpinfo.Info{RTT: 300 * ms}, 1200 * ms, Far, ""},
		"distant and holding":           {tcpinfo.Info{RTT: 300 * ms}, 1201 * ms, Holding, ""},
		"slow through loss":             {tcpinfo.Info{RTT: 10 * ms, Retransmits: 1}, 900 * ms, Lossy, lossy},
		"loss on the way in":            {tcpinfo.Info{RTT: 10 * ms, OutOfOrder: 1}, 10 * ms, Lossy, lossy},
		"a needless retransmission":     {tcpinfo.Info{RTT: 10 * ms, Retransmits: 1, Duplicates: 1}, 10 * ms, Clean, ""},
		"a needless and a needed one":   {tcpinfo.Info{RTT: 10 * ms, Retransmits: 2, Duplicates: 1}, 10 * ms, Lossy, lossy},
		"duplicates made on the way":    {tcpinfo.Info{RTT: 10 * ms, Duplicates: 3}, 10 * ms, Clean, ""},
		"rare loss in a long transfer":  {tcpinfo.Info{RTT: 10 * ms, Retransmits: 10, SegmentsOut: 1000}, 10 * ms, Clean, ""},
		"one probe on its way":          {tcpinfo.Info{RTT: 10 * ms, Probes: 1}, 10 * ms, Clean, ""},
		"unanswered probes":             {tcpinfo.Info{RTT: 10 * ms, Probes: 2}, 10 * ms, Lossy, dead},
		"an unanswered retransmission":  {tcpinfo.Info{RTT: 10 * ms, Backoffs: 1}, 10 * ms, Lossy, dead},
		"no handshake yet":              {tcpinfo.Info{RTT: 10 * ms}, 0, Unknown, ""},
		"no kernel's view, as for QUIC": {tcpinfo.Info{}, 900 * ms, Unknown, ""},
	} {
		c.kernel.SegmentsIn = 10
		sample := FromKernel(c.kernel)
		sample.AppRTT = c.app
		if verdict, excuse := sample.Judge(&l), sample.Excuse(); verdict != c.verdict || excuse != c.excuse {
			t.Errorf("%s: %s with excuse %q, want %s with %q", name, verdict, excuse, c.verdict, c.excuse)
		}
	}
}
