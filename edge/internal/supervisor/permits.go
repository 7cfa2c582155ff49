package supervisor

import (
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/match"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// permits are what the settings let a worker ask for. They never change.
type permits struct {
	settings worker.Settings
	files    map[string]bool
	// orders means that an authority may validate us, and subnets that a rule may ban one.
	orders, subnets bool
	// anyLength means that a site's verdicts are trusted. lengths are those of the rules.
	anyLength bool
	lengths   []time.Duration
}

// permit takes the settings in force, and any that are about to be.
func (s *Supervisor) permit(all ...worker.Settings) {
	p := &permits{settings: all[0], files: map[string]bool{}}
	for _, settings := range all {
		secure := settings.TLS
		p.files[secure.CertFile], p.files[secure.KeyFile], p.files[secure.ACME.CAFile] = true, true, true
		p.orders = p.orders || secure.ACME.AgreeTerms
		for _, site := range settings.Sites {
			p.files[site.CertFile], p.files[site.KeyFile], p.files[site.Upstream.CAFile] = true, true, true
			p.anyLength = p.anyLength || site.Upstream.TrustVerdicts
		}
		for _, rule := range settings.Rules {
			if rule.Action == match.Ban && !rule.Observe {
				p.subnets, p.lengths = p.subnets || rule.PerSubnet, append(p.lengths, rule.For)
			}
		}
	}
	s.permits.Store(p)
}

func (p *permits) allowLength(length time.Duration) bool {
	return p.anyLength || slices.Contains(p.lengths, length)
}
