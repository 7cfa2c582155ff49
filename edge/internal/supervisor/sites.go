package supervisor

import (
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// Sites returns the sites and the rules, with what the current worker says of them.
func (s *Supervisor) Sites() ([]control.Site, []control.Rule) {
	var heard worker.SiteFigures
	if c := s.serving(); c != nil {
		heard, _ = ask(c, worker.Sites, ipc.None{}, questionTimeout) // The status tells of a silent worker.
	}
	// Names come from the settings, so that a worker cannot add a metric.
	settings, sites, rules := s.permits.Load().settings, []control.Site{}, []control.Rule{}
	for i, c := range settings.Sites {
		site := control.Site{Names: c.Names, Upstream: c.Upstream.URL.Redacted(), Responses: map[string]uint64{}}
		if i < len(heard.Sites) {
			site.Problem, site.Certificate = bans.CleanReason(heard.Sites[i].Problem), heard.Sites[i].Certificate
			for _, class := range []string{"2xx", "3xx", "4xx", "5xx"} {
				site.Responses[class] = heard.Sites[i].Responses[class]
			}
		}
		sites = append(sites, site)
	}
	for i, c := range settings.Rules {
		rule := control.Rule{Name: c.Name, Action: string(c.Action), Observe: c.Observe}
		if i < len(heard.Rules) {
			rule.Matches, rule.Actions = heard.Rules[i].Matches, heard.Rules[i].Actions
		}
		rules = append(rules, rule)
	}
	return sites, rules
}
