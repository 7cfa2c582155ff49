package worker

import (
	"net/netip"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
)

func (w *Worker) handleQuestions() {
	Ping.Handle(w.link, func(ipc.None) (bool, error) {
		// A worker that cannot take these locks serves no one.
		w.guard.Usage()
		w.listener.Len()
		return w.duty.Err() != nil, nil
	})
	Progress.Handle(w.link, func(ipc.None) (uint64, error) { return w.replica.lookups.Load(), nil })
	Report.Handle(w.link, func(ipc.None) (Figures, error) {
		f := Figures{
			Usage: w.guard.Usage(), Datagrams: w.datagrams.Usage(), Totals: Totals(w.guard, w.journal),
			Certificate: w.Certificates.Describe(), Problems: w.problems.List(),
		}
		f.Totals["over_budget_datagrams"] = f.Datagrams.Dropped
		if proxy := w.proxy.Load(); proxy != nil {
			f.Proxy = new(proxy.Report())
		}
		if server := w.web.Load(); server != nil {
			f.Scarce, f.Waiting = server.Pressure(time.Now())
		}
		if f.Proxy != nil || !w.sites.Empty() {
			f.Sockets = w.sites.Sockets.Use()
		}
		return f, nil
	})
	Sites.Handle(w.link, func(ipc.None) (SiteFigures, error) { return SiteFigures{w.sites.Report(), w.book.Report()}, nil })
	Crowd.Handle(w.link, func(ipc.None) (traits fair.Traits, _ error) {
		if server := w.web.Load(); server != nil {
			traits = server.Crowd(time.Now())
		}
		return traits, nil
	})
	Explain.Handle(w.link, func(addr netip.Addr) (Explanation, error) {
		w.sendEvents()
		now := time.Now()
		e := w.guard.Explain(now, addr)
		return Explanation{e, e.Verdict == guard.GlobalFull && w.listener.CanMakeRoom(now, addr)}, nil
	})
	Busiest.Handle(w.link, func(rows int) (a Activity, _ error) {
		a.Sources, a.Subnets = w.guard.Busiest(time.Now(), rows)
		return a, nil
	})
	Conns.Handle(w.link, func(within netip.Prefix) ([]path.Report, error) {
		reports := w.listener.Reports(func(addr netip.Addr) bool { return !within.IsValid() || within.Contains(addr) })
		return reports[:min(len(reports), MostConns)], nil
	})
}

// Totals names the counters of a guard and its journal, as the status does.
func Totals(g *guard.Guard, journal *events.Journal) map[string]uint64 {
	counts, own := g.Usage().Counts, &journal.Totals
	totals := map[string]uint64{
		"admitted":              counts.Verdicts[guard.Admit],
		"refused":               own.HandshakesRefused.Load() + own.ProxyRefused.Load(),
		"refused_handshakes":    own.HandshakesRefused.Load(),
		"refused_proxy":         own.ProxyRefused.Load(),
		"shed":                  own.Shed.Load(),
		"destroyed":             own.Destroyed.Load(),
		"quic_retries":          own.Retries.Load(),
		"over_budget_datagrams": 0,

		"requests":             own.Requests.Load(),
		"requests_paid":        own.Paid.Load(),
		"requests_delayed":     own.Delayed.Load(),
		"requests_limited":     own.Limited.Load(),
		"requests_queued":      own.Queued.Load(),
		"requests_turned_away": own.TurnedAway.Load(),
		"requests_challenged":  own.Challenged.Load(),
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
	return totals
}
