package edge

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/hv-edge/hv-edge/edge/internal/accesslog"
	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/match"
	"github.com/hv-edge/hv-edge/edge/internal/sites"
)

type (
	// Site is a set of names with an upstream of its own.
	Site = sites.Config
	// Rule matches requests or responses, and says what to do about them.
	Rule = match.Rule
	// RuleAction is ban, refuse, challenge or exempt.
	RuleAction = match.Action
	// AccessLog says where to write a line for each request.
	AccessLog = accesslog.Config
)

// ParseSiteName reads a DNS name, which may begin with "*.", or an IP address.
func ParseSiteName(text string) (string, error) { return sites.ParseName(text) }

func (c *Config) allRules() []Rule {
	if probes := match.Probes(); c.BanProbes && !slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.Name == probes.Name }) {
		return append(slices.Clone(c.Rules), probes)
	}
	return c.Rules
}

func (c *Config) checkSites() (err error) {
	for _, site := range c.Sites {
		_, failure := NewProxy(site.Upstream, slog.New(slog.DiscardHandler))
		if failure = errors.Join(failure, certs.Config{CertFile: site.CertFile, KeyFile: site.KeyFile}.Check()); failure != nil {
			err = errors.Join(err, fmt.Errorf("site %s: %w", site.Names[0], failure))
		}
	}
	return err
}
