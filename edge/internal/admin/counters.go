package admin

import (
	"math"
	"strings"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// totals returns every counter by name.
func (a *Admin) totals() map[string]uint64 {
	counts, own := a.Guard.Usage().Counts, &a.Journal.Totals
	totals := map[string]uint64{
		"admitted":              counts.Verdicts[guard.Admit],
		"refused":               own.HandshakesRefused.Load() + own.ProxyRefused.Load(),
		"refused_handshakes":    own.HandshakesRefused.Load(),
		"refused_proxy":         own.ProxyRefused.Load(),
		"shed":                  own.Shed.Load(),
		"destroyed":             own.Destroyed.Load(),
		"quic_retries":          own.Retries.Load(),
		"over_budget_datagrams": a.Datagrams.Usage().Dropped,

		"requests":             own.Requests.Load(),
		"requests_paid":        own.Paid.Load(),
		"requests_delayed":     own.Delayed.Load(),
		"requests_limited":     own.Limited.Load(),
		"requests_over_budget": own.OverBudget.Load(),

		"offences":        own.Offences.Load(),
		"waived":          own.Waived.Load(),
		"bans":            counts.Bans,
		"bans_unrecorded": counts.Unrecorded,
	}
	for verdict := guard.Admit + 1; verdict < guard.VerdictCount; verdict++ {
		totals["refused"] += counts.Verdicts[verdict]
		totals["refused_"+strings.ReplaceAll(verdict.String(), "-", "_")] = counts.Verdicts[verdict]
	}
	for _, l := range a.LayerStatus() {
		totals["dropped_packets"] += l.DroppedPackets
		totals["over_budget_datagrams"] += l.DroppedDatagrams
		totals["over_budget_syns"] += l.DroppedSYNs
		totals["would_drop"] += l.WouldDrop
	}
	totals["over_budget"] = totals["over_budget_datagrams"] + totals["over_budget_syns"]
	return totals
}

const rateSamples = 10

// rates turns totals, sampled once a second, into recent rates.
type rates struct {
	mu      sync.Mutex
	samples []sample
}

type sample struct {
	at     time.Time
	totals map[string]uint64
}

// Sample is due each second, and once before the first Status.
func (a *Admin) Sample(now time.Time) {
	r, totals := &a.rates, a.totals()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.samples = append(r.samples[max(0, len(r.samples)-rateSamples+1):], sample{now, totals})
}

func (r *rates) counters(now time.Time, totals map[string]uint64) map[string]control.Counter {
	r.mu.Lock()
	defer r.mu.Unlock()
	oldest := r.samples[0]
	seconds := max(1, now.Sub(oldest.at).Seconds())
	counters := make(map[string]control.Counter, len(totals))
	for name, total := range totals {
		perSecond := float64(total-min(total, oldest.totals[name])) / seconds
		counters[name] = control.Counter{Total: total, PerSecond: math.Round(perSecond*10) / 10}
	}
	return counters
}
