package rules

import (
	"cmp"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/match"
)

// Book holds the operator's rules and their counts. It is safe for concurrent use, and the zero Book has no rule.
type Book struct {
	// Locate must be set before a rule that names a country or a network.
	Locate func(netip.Addr) control.Place

	current atomic.Pointer[edition]
	counts  counts
}

type edition struct {
	*match.Set
	totals []*totals
}

type totals struct{ matches, actions atomic.Uint64 }

var noRules = &edition{Set: match.NewSet(nil)}

func (b *Book) edition() *edition { return cmp.Or(b.current.Load(), noRules) }

// Set replaces the rules. One that keeps its name keeps its counts.
func (b *Book) Set(rules []match.Rule) {
	old, next := b.edition(), &edition{Set: match.NewSet(rules)}
	for _, r := range rules {
		kept := new(totals)
		if i := slices.IndexFunc(old.Rules, func(o match.Rule) bool { return o.Name == r.Name }); i >= 0 {
			kept = old.totals[i]
		}
		next.totals = append(next.totals, kept)
	}
	b.current.Store(next)
}

// Pardon clears the counts of whatever overlaps prefix.
func (b *Book) Pardon(prefix netip.Prefix) { b.counts.forget(prefix) }

// Report lists the rules in their order.
func (b *Book) Report() []control.Rule {
	e, report := b.edition(), []control.Rule{}
	for i, r := range e.Rules {
		report = append(report, control.Rule{
			Name: r.Name, Action: string(r.Action), Observe: r.Observe, Matches: e.totals[i].matches.Load(), Actions: e.totals[i].actions.Load(),
		})
	}
	return report
}

// inPlace reports whether an address lies in the rule's countries and networks.
func (b *Book) inPlace(rule *match.Rule, addr netip.Addr) bool {
	if !rule.NeedsPlace() {
		return true
	}
	place := b.Locate(addr)
	return (len(rule.Countries) == 0 || slices.Contains(rule.Countries, place.Country)) && (len(rule.ASNs) == 0 || slices.Contains(rule.ASNs, int(place.ASN)))
}
