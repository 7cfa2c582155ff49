package admin

import (
	"math"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

// addLayers completes the counters of the guards.
func (a *Admin) addLayers(totals map[string]uint64) map[string]uint64 {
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
	figures, _ := a.Supervisor.Figures()
	r, totals := &a.rates, a.addLayers(figures.Totals)
	a.addSecond(now, totals)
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
