package services

import (
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/match"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
)

// Rules count a line as of now. So that a backlog is no burst to them, they take
// only lines that are late by less than this share of the shortest window.
const (
	latenessShare               = 10
	leastLateness, mostLateness = 3 * time.Second, time.Hour
)

// SetRules applies the operator's rules to access logs. Call it before Run, and at each reload.
func (w *Watcher) SetRules(all []match.Rule, locate func(netip.Addr) control.Place) {
	w.mu.Lock()
	defer w.mu.Unlock()
	acting := actingOnLogs(all)
	w.book.Locate, w.lateness = locate, mostLateness
	w.book.Set(acting)
	for _, r := range acting {
		if r.Limit > 1 {
			w.lateness = min(w.lateness, max(r.Window/latenessShare, leastLateness))
		}
	}
	for _, s := range w.services {
		if spec := s.spec(); s.Detector == "access-log" {
			spec.Rules = acting
			s.wanted.Store(&spec)
		}
	}
}

// actingOnLogs leaves out the rules that refuse or challenge, since a logged request has been answered.
func actingOnLogs(all []match.Rule) []match.Rule {
	return slices.DeleteFunc(slices.Clone(all), func(r match.Rule) bool { return r.Action != match.Ban && r.Action != match.Exempt })
}

// AddRuleCounts adds what the rules have matched in logs.
func (w *Watcher) AddRuleCounts(all []control.Rule) {
	inLogs := map[string]control.Rule{}
	for _, r := range w.book.Report() {
		inLogs[r.Name] = r
	}
	for i := range all {
		all[i].Matches += inLogs[all[i].Name].Matches
		all[i].Actions += inLogs[all[i].Name].Actions
	}
}

// line is a finding as the evidence of an offence.
type line struct {
	detect.Finding
	service string
	// batch has the lines that it was found among, and late is how long ago it was written.
	batch []byte
	late  time.Duration
}

// Offence implements [rules.Accused].
func (l *line) Offence(rule guard.Rule, weight guard.Weight, evidence string) guard.Offence {
	return guard.Offence{Addr: l.Addr, Service: l.service, Rule: rule, Weight: weight, Evidence: evidence, Seen: control.Evidence{Line: l.Quote(l.batch)}}
}

// try takes a request through the rules. It reports whether they have settled it, by a ban or an exemption.
func (w *Watcher) try(now time.Time, s *service, l *line) (settled bool) {
	if l.late > w.lateness {
		return l.Request.Exempt
	}
	return settles(l.try(now, rules.Rules{Guard: s.guard, Journal: w.Journal, Book: &w.book}))
}

func settles(ruling rules.Ruling) bool { return ruling.Is(match.Exempt) || ruling.Is(match.Ban) }

func (l *line) try(now time.Time, judge rules.Rules) rules.Ruling {
	r := l.Request
	trial := &rules.Trial{Request: r.Request, Addr: l.Addr, Accused: l, FromPage: r.Browser}
	if r.FetchSite != "" {
		trial.FromPage = (&rules.RequestHead{FetchSite: r.FetchSite, FetchDest: r.FetchDest}).FromPage()
	}
	if ruling := judge.Before(now, trial); settles(ruling) {
		return ruling
	}
	return judge.After(now, trial, r.Status)
}
