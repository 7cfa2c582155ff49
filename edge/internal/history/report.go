package history

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

const (
	mostSteps = 48
	// listed is the length of a report's lists.
	listed = 10
	// A report counts this many sources, or names of one kind, exactly.
	mostCounted = 50_000
)

// Traffic names the totals that are recorded each minute.
var Traffic = []string{"admitted", "requests", "refused", "dropped"}

// counter keeps the largest counts of any number of keys, in bounded memory.
type counter[K comparable] struct {
	counts map[K]*tally
	pruned bool
}

// tally is a count, and for a source its latest ban.
type tally struct {
	count         uint64
	last          int64
	reason, doubt string
}

func (c *counter[K]) add(key K, count uint64, own func(K) K) *tally {
	t := c.counts[key]
	if t == nil {
		if c.counts == nil {
			c.counts = map[K]*tally{}
		}
		for least := uint64(1); len(c.counts) >= mostCounted; least *= 2 {
			c.prune(least)
		}
		t = new(tally)
		c.counts[own(key)] = t
	}
	t.count += count
	return t
}

// prune makes room for many keys, or for none, so that it is seldom needed.
func (c *counter[K]) prune(least uint64) {
	kept := map[K]*tally{}
	for key, t := range c.counts {
		if t.count > least || t.doubt != "" && least < 16 {
			kept[key] = t
		}
	}
	if len(kept) <= mostCounted/2 {
		// The old map has the room already, and is in the cache.
		clear(c.counts)
		maps.Copy(c.counts, kept)
		c.pruned = true
	}
}

func same(p netip.Prefix) netip.Prefix { return p }

type names struct {
	counter[string]
	// latest spares a run of one name the lookups.
	latest struct {
		name  string
		tally *tally
	}
}

// count copies a new name, which would otherwise keep its block in memory.
func (n *names) count(name string, count uint64) {
	switch name {
	case "":
	case n.latest.name:
		n.latest.tally.count += count
	default:
		n.latest.name, n.latest.tally = name, n.add(name, count, strings.Clone)
	}
}

func (n *names) ranked() []control.Ranked {
	all := []control.Ranked{}
	for name, t := range n.counts {
		all = append(all, control.Ranked{Name: name, Count: t.count})
	}
	slices.SortFunc(all, func(a, b control.Ranked) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name))
	})
	return slices.Clone(all[:min(len(all), listed)])
}

type summary struct {
	control.Report
	locate                                           func(netip.Addr) control.Place
	reasons, refusals, services, countries, networks names
	// subnets stand in for the networks that have no name.
	sources, subnets counter[netip.Prefix]
}

// Report sums up a period.
func (s *Store) Report(ctx context.Context, since, until time.Time, locate func(netip.Addr) control.Place) (control.Report, error) {
	s.reporting.Lock()
	defer s.reporting.Unlock()
	sum := summary{locate: locate, Report: control.Report{Since: wholeSeconds(since), Until: wholeSeconds(until), Incidents: []control.Record{}, Crowd: []control.Trait{}}}
	span := sum.Until.Sub(sum.Since)
	sum.Step = stepFor(span)
	for _, name := range append(slices.Clone(Traffic), "bans") {
		sum.Traffic = append(sum.Traffic, control.Series{Name: name, Values: make([]uint64, max(1, (span-1)/sum.Step+1))})
	}
	if err := s.scan(ctx, Query{Since: since, Until: until, Events: reported}, nil, sum.add); err != nil {
		return control.Report{}, err
	}
	for subnet, t := range sum.subnets.counts {
		sum.networks.count(subnet.String(), t.count)
	}
	sum.Reasons, sum.Refusals, sum.Services = sum.reasons.ranked(), sum.refusals.ranked(), sum.services.ranked()
	sum.Countries, sum.Networks = sum.countries.ranked(), sum.networks.ranked()
	sum.Repeaters, _ = sum.offenders(func(t *tally) bool { return t.count > 1 })
	sum.Doubts, sum.DoubtCount = sum.offenders(func(t *tally) bool { return t.doubt != "" })
	sum.Approximate = sum.sources.pruned || sum.subnets.pruned || sum.networks.pruned || sum.reasons.pruned || sum.refusals.pruned
	return sum.Report, nil
}

var reported = []string{"refused", "banned", "traffic", "unbanned", "allowed", "attack", "calm", "pressure", "relieved", "crowd", "degraded", "recovered", "mode", "repaired", "started", "stopped", "lost"}

func stepFor(span time.Duration) time.Duration {
	for _, minutes := range []int{1, 2, 5, 10, 15, 30, 60, 2 * 60, 4 * 60, 6 * 60, 12 * 60} {
		if step := time.Duration(minutes) * time.Minute; span <= step*mostSteps {
			return step
		}
	}
	return ((span - 1) / mostSteps).Truncate(day) + day
}

func (s *summary) add(r *control.Record) bool {
	switch r.Event {
	case "refused":
		s.refusals.count(r.Reason, r.Count)
	case "traffic":
		if i := slices.Index(Traffic, r.Reason); i >= 0 {
			s.plot(i, r.Time, r.Count)
		}
	case "crowd":
		s.addTrait(r)
	case "banned":
		s.addBan(r)
	case "unbanned", "allowed":
		if t := s.sources.counts[r.Prefix]; t != nil && r.By != "" && (r.Event == "allowed" || r.Origin == "auto") {
			t.doubt = r.Event + " by " + r.By
		}
	default:
		s.IncidentCount++
		s.Incidents = append(s.Incidents[max(0, len(s.Incidents)-listed+1):], *r)
	}
	return true
}

func (s *summary) addTrait(r *control.Record) {
	kind, name, _ := strings.Cut(strings.Clone(r.Reason), " ")
	if i := slices.IndexFunc(s.Crowd, func(t control.Trait) bool { return t.Kind == kind && t.Name == name }); i >= 0 {
		s.Crowd[i].Percent = max(s.Crowd[i].Percent, int(r.Count))
	} else {
		s.Crowd = append(s.Crowd, control.Trait{Kind: kind, Name: name, Percent: int(r.Count)})
	}
	slices.SortStableFunc(s.Crowd, func(a, b control.Trait) int { return b.Percent - a.Percent })
	s.Crowd = s.Crowd[:min(len(s.Crowd), listed)]
}

func (s *summary) plot(series int, at time.Time, count uint64) {
	line := &s.Traffic[series]
	line.Values[min(int(at.Sub(s.Since)/s.Step), len(line.Values)-1)] += count
	line.Total += count
}

func (s *summary) addBan(r *control.Record) {
	s.plot(len(Traffic), r.Time, 1)
	addr, reason := r.Prefix.Addr(), r.Origin
	if r.Origin == "auto" {
		reason, _, _ = strings.Cut(r.Reason, ": ")
	} else if r.Reason != "" {
		reason += ": " + r.Reason
	}
	s.reasons.count(reason, 1)
	s.services.count(r.Service, 1)
	place := s.locate(addr)
	if s.countries.count(place.Country, 1); place.ASN != 0 {
		s.networks.count(strings.TrimSpace(fmt.Sprint("AS", place.ASN, " ", place.Network)), 1)
	} else {
		s.subnets.add(cidr.Subnet(r.Prefix), 1, same)
	}
	if r.Origin != "auto" {
		return
	}
	t := s.sources.add(r.Prefix, 1, same)
	if t.last = r.Time.Unix(); t.reason != reason {
		t.reason = strings.Clone(reason)
	}
	switch {
	case t.doubt != "":
	case r.Known:
		t.doubt = "a known source"
	case addr.IsPrivate():
		t.doubt = "a private address"
	case r.Soft:
		t.doubt = "may be a browser"
	}
}

// offenders returns those with the most bans, and counts them all.
func (s *summary) offenders(wanted func(*tally) bool) (first []control.Offender, total int) {
	all := s.sources.counts
	sources := slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(p netip.Prefix) bool { return !wanted(all[p]) })
	slices.SortFunc(sources, func(a, b netip.Prefix) int {
		x, y := all[a], all[b]
		return cmp.Or(cmp.Compare(y.count, x.count), cmp.Compare(y.last, x.last), a.Compare(b))
	})
	first = []control.Offender{}
	for _, p := range sources[:min(len(sources), listed)] {
		t := all[p]
		first = append(first, control.Offender{Prefix: p, Bans: int(t.count), Reason: t.reason, Last: time.Unix(t.last, 0).UTC(), Doubt: t.doubt, Place: s.locate(p.Addr())})
	}
	return first, len(sources)
}
