package edgerows

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/bench"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/load"
)

// withSites gives each site a certificate file of its own. A lone site has every name.
func withSites(sites, rules int) server {
	return withUpstream(func(ctx context.Context, s *site) error {
		var settings strings.Builder
		fmt.Fprintf(&settings, "ban_probes = %t\n", rules > 0)
		for n := range sites {
			name, file := fmt.Sprintf("site%d.example", n), fmt.Sprint(s.certificate(), n)
			if sites == 1 {
				name = "*.example"
			}
			if err := os.Link(s.certificate(), file); err != nil {
				return err
			}
			fmt.Fprintf(&settings, "[[site]]\nnames = %q\nupstream = 'http://%v'\ncert_file = %q\nkey_file = %[3]q\n", name, upstream, file)
		}
		for n := range rules {
			matchers := []string{"paths = '/login%d'\nstatuses = 401", "paths = '/api/v%d/*'\nmethods = 'POST'", "paths = '*.ext%d'", "user_agents = 'Bot%d'", "sites = 'site%d.example'\npaths = '/admin*'"}
			fmt.Fprintf(&settings, "[[rule]]\nlimit = 5\n"+matchers[n%len(matchers)]+"\n", n)
		}
		return ours(settings.String())(ctx, s)
	})
}

func manySites(ctx context.Context, suite *bench.Suite) error {
	many := withSites(1000, 100)
	r := throughputTest{title: "Proxying for 1,000 sites with 100 rules", unit: "requests", target: 0.95, job: load.Job{BodyBytes: pageBytes, Names: 1000}}
	return errors.Join(
		r.compare(ctx, suite, namedServer{"hv-edge", many}, namedServer{"with one site and no rule", withSites(1, 0)}),
		suite.Compare(ctx, bench.Comparison{
			Title: "Reloading 1,000 sites and 100 rules", Rounds: 3, Measures: []bench.Measure{{Unit: "ms", Ceiling: 1000}},
			Subjects: []bench.Subject{onNewSite(suite, "hv-edge", many, func(s *site) ([]float64, error) {
				began := time.Now()
				_, err := s.appliance.Run("reload")
				return []float64{time.Since(began).Seconds() * 1000}, err
			})},
		}),
	)
}
