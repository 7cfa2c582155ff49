package guard

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// Activity is what a source or a subnet holds now, and has done within its windows.
type Activity struct {
	Prefix                          netip.Prefix
	Connections, Attempts, Requests int
}

func (a Activity) weight() int { return a.Connections + a.Attempts + a.Requests }

// Busiest returns up to n sources and n subnets, the busiest first.
func (g *Guard) Busiest(now time.Time, n int) (sources, subnets []Activity) {
	at := g.instant(now)
	g.mu.Lock()
	for e := range g.sources.All {
		l := g.cfg.Limits.For(e.Key.Addr())
		a := Activity{e.Key, e.Pins(), e.Value.attempts.count(at, l.AttemptWindow), e.Value.countRequests(at, l.RequestWindow)}
		if a.weight() > 0 {
			sources = append(sources, a)
		}
	}
	g.mu.Unlock()

	for _, a := range sources {
		a.Prefix = g.cfg.Limits.For(a.Prefix.Addr()).Subnet(a.Prefix.Addr())
		subnets = append(subnets, a)
	}
	return Top(sources, n), Top(subnets, n)
}

// Top sums the activity of each prefix, and returns up to n of them, the busiest first.
func Top(list []Activity, n int) []Activity {
	sums := map[netip.Prefix]Activity{}
	for _, a := range list {
		sum := sums[a.Prefix]
		sums[a.Prefix] = Activity{a.Prefix, sum.Connections + a.Connections, sum.Attempts + a.Attempts, sum.Requests + a.Requests}
	}
	list = slices.SortedFunc(maps.Values(sums), func(a, b Activity) int { return cmp.Or(b.weight()-a.weight(), a.Prefix.Compare(b.Prefix)) })
	return list[:min(n, len(list))]
}
