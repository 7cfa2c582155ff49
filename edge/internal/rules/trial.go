package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/match"
)

// Accused is whoever made a request.
type Accused interface {
	// Offence describes an offence of theirs, with the request as its evidence.
	Offence(rule guard.Rule, weight guard.Weight, evidence string) guard.Offence
}

// Trial takes one request through the operator's rules: [Rules.Before] its response, and [Rules.After].
type Trial struct {
	match.Request
	// Proxied means that a proxy supplied Addr.
	Addr    netip.Addr
	Proxied bool
	Accused Accused
	// FromPage means that a page may have made a browser send it.
	FromPage bool

	edition *edition
	matched []int
	subject guard.Subject
}

// Ruling is what the rules say of a request. The zero Ruling says nothing.
type Ruling struct {
	// Rule is nil, or the one whose action applies. With Observe set, it only would have.
	Rule *match.Rule
	// RetryAfter is zero for a refusal that waiting does not end.
	RetryAfter time.Duration
}

// Is reports whether the action is to be taken.
func (r Ruling) Is(action match.Action) bool {
	return r.Rule != nil && r.Rule.Action == action && !r.Rule.Observe
}

func (r Ruling) weight() int {
	return slices.IndexFunc([]match.Action{match.Exempt, match.Challenge, match.Refuse, match.Ban}, r.Is)
}

// or returns the graver ruling.
func (r Ruling) or(other Ruling) Ruling {
	if r.Rule == nil || other.weight() > r.weight() {
		return other
	}
	return r
}

// Before applies the rules that need no response, and those that earlier responses have set off.
func (r Rules) Before(now time.Time, t *Trial) (ruling Ruling) {
	t.edition = r.Book.edition()
	t.matched = slices.DeleteFunc(t.edition.Find(&t.Request), func(i int) bool { return !r.Book.inPlace(&t.edition.Rules[i], t.Addr) })
	if len(t.matched) == 0 {
		return ruling
	}
	if t.subject = r.Guard.Subject(now, t.Addr, t.Proxied); t.subject.Allowed {
		t.matched = nil
	}
	ruling = r.apply(now, t, func(rule *match.Rule) bool { return len(rule.Statuses) == 0 })
	for _, i := range t.matched {
		if rule := &t.edition.Rules[i]; len(rule.Statuses) > 0 && rule.Action != match.Ban && rule.Action != match.Exempt {
			if left, reached := r.Book.counts.reached(now, rule, t.counted(rule)); reached {
				ruling = ruling.or(r.act(now, t, i, tally{left: left}))
			}
		}
	}
	return ruling
}

// After counts a response.
func (r Rules) After(now time.Time, t *Trial, status int) Ruling {
	return r.apply(now, t, func(rule *match.Rule) bool { return slices.Contains(rule.Statuses, status) })
}

func (r Rules) apply(now time.Time, t *Trial, due func(*match.Rule) bool) (ruling Ruling) {
	for _, i := range t.matched {
		if rule := &t.edition.Rules[i]; rule.Action == match.Exempt && due(rule) {
			t.edition.totals[i].matches.Add(1)
			if t.edition.totals[i].actions.Add(1); !rule.Observe {
				t.matched = nil
				return Ruling{Rule: rule}
			}
		}
	}
	for _, i := range t.matched {
		rule := &t.edition.Rules[i]
		if rule.Action == match.Exempt || !due(rule) {
			continue
		}
		t.edition.totals[i].matches.Add(1)
		// A response has gone by the time that it reaches a limit, so all but a ban wait for the next request.
		if result, reached := r.count(now, t, rule); reached && (len(rule.Statuses) == 0 || rule.Action == match.Ban) {
			ruling = ruling.or(r.act(now, t, i, result))
		}
	}
	return ruling
}

func (r Rules) count(now time.Time, t *Trial, rule *match.Rule) (tally, bool) {
	if rule.Limit <= 1 && len(rule.Statuses) == 0 {
		return tally{matches: 1, fromPage: t.FromPage}, true
	}
	if !t.subject.Counted {
		return tally{}, false
	}
	h := hit{counted: t.counted(rule), source: t.subject.Source, fromPage: t.FromPage}
	if rule.Probing {
		h.path = t.Path()
	}
	return r.Book.counts.add(now, rule, h)
}

// counted returns the prefix to charge. A known source answers for itself, and not for its neighbours.
func (t *Trial) counted(rule *match.Rule) netip.Prefix {
	if rule.PerSubnet && !t.subject.Known {
		return t.subject.Subnet
	}
	return t.subject.Source
}

func (r Rules) act(now time.Time, t *Trial, i int, result tally) Ruling {
	rule := &t.edition.Rules[i]
	t.edition.totals[i].actions.Add(1)
	switch {
	case rule.Observe:
		r.Journal.Record(now, t.subject.Source, events.Waived, fmt.Sprintf("%s would %s", rule.Title(), rule.Action))
	case rule.Action == match.Ban && t.subject.Counted:
		o := t.Accused.Offence(guard.Rule(rule.Title()), guard.BanNow, describe(rule, result))
		o.Seen.Count, o.Order = result.matches, &guard.Order{For: rule.For, FromPage: result.fromPage, Subnet: result.shared}
		r.Guard.Report(now, o)
	case rule.Action != match.Challenge:
		r.Journal.Record(now, t.subject.Source, events.Refused, rule.Title())
	}
	return Ruling{rule, result.left}
}

func describe(rule *match.Rule, result tally) string {
	switch {
	case rule.Limit <= 1:
		return ""
	case rule.Probing:
		return fmt.Sprintf("%d different paths in %s", result.matches, limits.FormatDuration(rule.Window))
	case result.shared:
		return fmt.Sprintf("%d matches from this subnet in %s", result.matches, limits.FormatDuration(rule.Window))
	}
	return fmt.Sprintf("%d matches in %s", result.matches, limits.FormatDuration(rule.Window))
}
