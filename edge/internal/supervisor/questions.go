package supervisor

import (
	"cmp"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// An operator's command waits this long for a worker, and then does without.
const questionTimeout = 2 * time.Second

const mostProblems = 16

// Figures returns the current worker's, with the counters of the whole daemon.
func (s *Supervisor) Figures() (worker.Figures, control.Worker) {
	totals := worker.Totals(s.Guard, s.Journal)
	var asking sync.WaitGroup
	for _, c := range s.all() {
		asking.Go(func() {
			if f, err := ask(c, worker.Report, ipc.None{}, questionTimeout); err == nil {
				// A worker must not be able to add a metric.
				maps.DeleteFunc(f.Totals, func(name string, _ uint64) bool { _, known := totals[name]; return !known })
				f.Problems = shortened(f.Problems, mostProblems)
				s.mu.Lock()
				defer s.mu.Unlock()
				for name, count := range f.Totals {
					f.Totals[name] -= min(count, c.earlier[name])
				}
				c.figures = f
			}
		})
	}
	asking.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	figures, state := worker.Figures{Certificate: s.certificate}, control.Worker{Replacements: s.replacements}
	for name := range totals {
		totals[name] += s.departed[name]
		for _, c := range s.children {
			totals[name] += c.figures.Totals[name]
		}
	}
	s.Watcher.AddTotals(totals)
	totals["bans"] += s.bans.made.Load()
	totals["bans_unrecorded"] += s.bans.unrecorded.Load()
	totals["worker_messages"] = s.messages.Load()
	totals["bans_denied"] = s.bans.denied.Load()
	for _, c := range s.children {
		if !c.deadline.IsZero() {
			state.Retired++
		}
	}
	if c := s.current; c != nil {
		if figures, state.PID = c.figures, os.Getpid(); c.process != nil {
			state.PID = c.process.Pid
		}
	}
	s.certificate, figures.Totals = figures.Certificate, totals
	return figures, state
}

// Explain says what the current worker and the enforcer's own guard together hold for and against an address.
func (s *Supervisor) Explain(now time.Time, addr netip.Addr) worker.Explanation {
	own := s.Guard.Explain(now, addr)
	c := s.serving()
	if c == nil {
		return worker.Explanation{Explanation: own}
	}
	e, err := ask(c, worker.Explain, addr, questionTimeout)
	if err != nil || e.Verdict >= guard.VerdictCount {
		return worker.Explanation{Explanation: own}
	}
	// The worker's answer may have overtaken a ban that it asked for.
	own = s.Guard.Explain(now, addr)
	e.Source, e.Subnet, e.Limits, e.Banned, e.Exempt = own.Source, own.Subnet, cmp.Or(e.Limits, own.Limits), own.Banned, own.Exempt
	e.Known, e.Score = e.Known || own.Known, max(e.Score, own.Score)
	e.Connections, e.SubnetConnections = e.Connections+own.Connections, e.SubnetConnections+own.SubnetConnections
	if own.Banned && e.Verdict != guard.GlobalFull || e.Verdict == guard.Admit {
		e.Verdict = own.Verdict
	}
	return e
}

// Busiest returns up to that many sources and subnets, the busiest first.
func (s *Supervisor) Busiest(now time.Time, rows int) (sources, subnets []guard.Activity) {
	sources, subnets = s.Guard.Busiest(now, rows)
	if c := s.serving(); c != nil {
		a, _ := ask(c, worker.Busiest, rows, questionTimeout) // The status tells of a silent worker.
		sources, subnets = append(sources, a.Sources...), append(subnets, a.Subnets...)
	}
	return guard.Top(sources, rows), guard.Top(subnets, rows)
}

// Crowd returns what the current worker's strangers have in common.
func (s *Supervisor) Crowd() (traits fair.Traits) {
	if c := s.serving(); c != nil {
		traits, _ = ask(c, worker.Crowd, ipc.None{}, questionTimeout) // The status tells of a silent worker.
	}
	return traits
}

// Conns describes the workers' connections from within a prefix, or all for the zero prefix.
func (s *Supervisor) Conns(within netip.Prefix) (reports []path.Report) {
	for _, c := range s.all() {
		some, _ := ask(c, worker.Conns, within, questionTimeout) // The status tells of a silent worker.
		reports = slices.Concat(reports, some[:min(len(some), worker.MostConns)])
	}
	return reports
}
