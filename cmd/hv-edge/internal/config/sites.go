package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/node"
)

const mostSiteNames = 10_000

var siteName = checkedString(edge.ParseSiteName)

func upstreamSettings(u *edge.Upstream, help string) []setting {
	return []setting{
		{"upstream", upstream.at(&u.URL), help},
		{"trust_verdicts", boolean.at(&u.TrustVerdicts), "act on the upstream's Hv-Verdict header"},
		{"upstream_ca_file", path.at(&u.CAFile), "certificates to verify the upstream with, instead of the system's"},
		{"upstream_server_name", anyString.at(&u.ServerName), "the name to ask an https upstream for, instead of the one in its address"},
		{"upstream_timeout", period.at(&u.Timeout), "how long the upstream may take to begin a response"},
	}
}

func (c *Config) siteArray() array {
	defaults := func() edge.Site { return edge.Site{Upstream: edge.Upstream{Timeout: c.Upstream.Timeout}} }
	return arrayOf("site", &c.Edge.Sites, defaults, func(s *edge.Site) []setting {
		return append([]setting{
			{"names", siteName.listAt(&s.Names), "its DNS names; *.example.org stands for any one label"},
			{"cert_file", path.at(&s.CertFile), "PEM certificate chain; if empty, ordered by ACME or else that of [tls]"},
			{"key_file", path.at(&s.KeyFile), "the PEM private key of cert_file"},
		}, upstreamSettings(&s.Upstream, "its server: http://, https://, h2c:// or unix:")...)
	})
}

func (c *Config) checkSites() error {
	owners := map[string]int{}
	for i, s := range c.Edge.Sites {
		if len(s.Names) == 0 {
			return fmt.Errorf("site number %d needs names", i+1)
		}
		err := checkUpstream(s.Upstream)
		if s.Upstream.URL == nil {
			err = errors.New("it needs an upstream")
		} else if (s.CertFile == "") != (s.KeyFile == "") {
			err = errors.New("cert_file and key_file must be given together")
		}
		for _, name := range s.Names {
			if owner, taken := owners[name]; taken && owner != i {
				err = fmt.Errorf("%s also belongs to site number %d", name, owner+1)
			}
			owners[name] = i
		}
		if err != nil {
			return fmt.Errorf("site %s: %w", s.Names[0], err)
		}
	}
	if len(owners) > mostSiteNames {
		return fmt.Errorf("the sites may have %d names in all", mostSiteNames)
	}
	return nil
}

func checkUpstream(u edge.Upstream) error {
	if u.TrustVerdicts && u.URL == nil {
		return errors.New("trust_verdicts needs an upstream: the built-in node is always trusted, and a site has its own key")
	}
	if u.ServerName != "" && (u.URL == nil || u.URL.Scheme != "https") {
		return errors.New("upstream_server_name needs an upstream that begins with https://")
	}
	return nil
}

func (c *Config) siteWarnings() (warnings []string) {
	secure := &c.Edge.TLS
	for _, s := range c.Edge.Sites {
		for _, name := range s.Names {
			if strings.HasPrefix(name, "*") && s.CertFile == "" && secure.CertFile == "" && secure.ACME.AgreeTerms {
				warnings = append(warnings, fmt.Sprintf("site %s: a wildcard's certificate cannot be ordered, so %s needs cert_file and key_file", s.Names[0], name))
			}
		}
	}
	if len(c.Edge.Sites) > 0 && c.RunsNode() && c.Node.Network != node.Main {
		warnings = append(warnings, "requests for any other name, or for the bare address, go to a Hashiverse node on dev; to send them elsewhere, set upstream at the top")
	}
	return warnings
}
