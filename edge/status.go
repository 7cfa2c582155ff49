package edge

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

// Status reports the edge's health, layers, tables and rates.
func (e *Edge) Status() control.Status {
	now, host, usage, layers := time.Now(), e.limits.Host(), e.guard.Usage(), e.mirror.layers()
	datagrams := e.datagrams.Usage()
	watched, _ := e.watcher.Usage()
	s := control.Status{
		Problems: append([]string{}, e.problems.list()...), Notes: append([]string{}, *e.notes.Load()...),
		EnforcedBy: e.enforcedBy(layers), Mode: e.mode(now), HTTP3: e.front.HTTP3, Watched: append([]uint16{}, e.config.Watch.Ports...), Since: date(now, e.started), Listen: e.Addrs(),
		Share:       e.sharing.status(),
		Certificate: e.certificate(),
		Scope:       "ports", Ports: append([]uint16{}, e.mirror.scope.Ports...),
		Bans: map[string]int{},
		Tables: map[string]control.Fill{
			"connections":           {Used: usage.Connections, Limit: host.Connections},
			"sources":               {Used: usage.Sources, Limit: host.Sources},
			"subnets_ipv4":          {Used: usage.Subnets4, Limit: host.Sources},
			"subnets_ipv6":          {Used: usage.Subnets6, Limit: host.Sources},
			"datagram_sources_ipv4": {Used: datagrams.Sources4, Limit: host.DatagramSources4},
			"datagram_sources_ipv6": {Used: datagrams.Sources6, Limit: host.DatagramSources6},
			"known_sources":         {Used: usage.Known, Limit: host.KnownSources},
			"delayed_requests":      {Used: usage.Delayed, Limit: host.DelayedRequests},
			"body_bytes":            {Used: usage.BodyBytes, Limit: host.BodyBytesInFlight},
		},
		Counters: e.rates.counters(now, e.totals()),
	}
	if len(s.Watched) > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("%d sockets open on the watched ports", watched))
	}
	if e.config.WholeHost {
		s.Scope, s.Ports = "host", append([]uint16{}, e.config.KeepOpen...)
	}
	for _, origin := range bans.Origins() {
		if origin == bans.Ipset && !e.config.Watch.FollowIpset || origin == bans.Remote && e.sharing == nil {
			continue
		}
		running, held, quota := e.table.Fill(now, origin)
		s.Bans[origin.String()] = running
		s.Tables["bans_"+origin.String()] = control.Fill{Used: held, Limit: quota}
		if origin == bans.Auto && running >= quota {
			s.Problems = append(s.Problems, "the table of automatic bans is full, so new offenders go unbanned (host.auto_bans)")
		}
	}
	for _, l := range layers {
		s.Layers = append(s.Layers, control.Layer{
			Name: string(l.Layer), Active: l.Active, Healthy: l.Healthy, Detail: l.Detail,
			Entries:        control.Fill{Used: l.Entries, Limit: l.Capacity},
			DroppedPackets: l.DroppedPackets, DroppedBytes: l.DroppedBytes, Repairs: l.Repairs,
		})
		if l.Active && !l.Healthy {
			s.Problems = append(s.Problems, fmt.Sprintf("%s: %s", l.Layer, l.Detail))
		}
	}
	s.Healthy = len(s.Problems) == 0
	return s
}

// totals returns every counter by name.
func (e *Edge) totals() map[string]uint64 {
	counts, front := e.guard.Usage().Counts, &e.front.Counters
	_, destroyed := e.watcher.Usage()
	totals := map[string]uint64{
		"waived": front.Waived.Load(), "destroyed": destroyed, "quic_retries": front.Retries.Load(),
		"refused_handshakes": front.HandshakesRefused.Load(), "refused_proxy": front.ProxyRefused.Load(),
		"over_budget_datagrams": e.datagrams.Usage().Dropped,
		"admitted":              counts.Verdicts[guard.Admit], "refused": front.HandshakesRefused.Load() + front.ProxyRefused.Load(), "shed": front.Shed.Load(),
		"requests": front.Requests.Load(), "requests_paid": front.Paid.Load(),
		"requests_delayed": front.Delayed.Load(), "requests_limited": front.Limited.Load(),
		"requests_over_budget": front.OverBudget.Load(),
		"offences":             front.Offences.Load(), "bans": counts.Bans, "bans_unrecorded": counts.Unrecorded,
	}
	for verdict := guard.Admit + 1; verdict < guard.VerdictCount; verdict++ {
		totals["refused"] += counts.Verdicts[verdict]
		totals["refused_"+strings.ReplaceAll(verdict.String(), "-", "_")] = counts.Verdicts[verdict]
	}
	for _, l := range e.mirror.layers() {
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

func (r *rates) sample(now time.Time, totals map[string]uint64) {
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
