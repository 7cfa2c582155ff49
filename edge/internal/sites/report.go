package sites

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/periodic"
)

// Each second, this many upstreams are tried, unless they have just answered a visitor.
const probesPerSecond = 25

// Report describes each site.
func (t *Table) Report() []control.Site {
	report := []control.Site{}
	for _, site := range t.current.Load().sites {
		r := control.Site{Names: site.Names, Upstream: site.Upstream.URL.Redacted(), Problem: site.Proxy.Problem(), Responses: map[string]uint64{}}
		for class := 2; class < len(site.responses); class++ {
			r.Responses[fmt.Sprintf("%dxx", class)] = site.responses[class].Load()
		}
		for i, name := range site.Names {
			// A name that is still without its own matters most.
			source := t.sourceOf(name)
			if c := source.Describe(); i == 0 || c.Expires.Before(r.Certificate.Expires) || source == t.Source {
				r.Certificate = c
			}
			if source == t.Source {
				break
			}
		}
		report = append(report, r)
	}
	return report
}

// Watch finds the upstreams that are down, and reports them each second, until ctx ends.
func (t *Table) Watch(ctx context.Context, report func([]error)) {
	var untried []Server
	periodic.Run(ctx, time.Second, func(time.Time) {
		e := t.current.Load()
		if len(untried) == 0 {
			untried = slices.Collect(maps.Values(e.proxies))
		}
		var probes sync.WaitGroup
		due := min(len(untried), probesPerSecond)
		for _, p := range untried[:due] {
			probes.Go(func() { p.Proxy.Probe(ctx) })
		}
		probes.Wait()
		untried = untried[due:]
		var problems []error
		for _, site := range e.sites {
			if problem := site.Proxy.Problem(); problem != "" {
				problems = append(problems, fmt.Errorf("site %s: upstream: %s", site.Names[0], problem))
			}
		}
		report(problems)
	})
}
