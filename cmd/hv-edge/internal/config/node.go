package config

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/node"
)

const mebibyte = 1 << 20

func (c *Config) nodeSection() section {
	n := &c.Node
	return section{"node", []setting{
		{"address", announced.at(&n.Address), "the address announced to peers; taken from listen if empty"},
		{"address_services", text(parseHTTPS).listAt(&c.Discover.AddressServices), "on main, behind NAT: services that report this host's public address"},
		{"seeds", checkedString(edge.ParseCertificateName).listAt(&c.Discover.Seeds), "on main, without bootstrap: DNS names of servers"},
		{"seed_resolvers", text(parseHTTPS).listAt(&c.Discover.SeedResolvers), "DNS-over-HTTPS resolvers for the seeds; the system's resolver if empty"},
		{"response_version", integer(1, 2).at(&n.ResponseVersion), "the version of the response envelope to send"},
		{"quota", size.at(&n.QuotaBytes), "disk space for posts and feedback"},
		{"post_cache", size.at(&n.PostCacheBytes), "memory for popular posts that other servers store"},
		{"feedback_cache", size.at(&n.FeedbackCacheBytes), "memory for the feedback on those posts"},
		{"demote_after", integer(1, 16).at(&n.Ranking.Persistence), "offences that demote a peer"},
		{"hedge_patience", timeout.at(&n.Ranking.Patience), "how long a read waits for a slow server"},
		{"churn_every", duration(time.Minute).at(&n.Ranking.ChurnEvery), "how often preferred peers are renewed, and how long a demotion lasts"},
		{"previews", negated.at(&n.DisablePreviews), "fetch public web pages for clients' link previews"},
	}}
}

// Seeds returns the lookup of the public network's servers, or nil where none is wanted.
func (c *Config) Seeds() func(context.Context) ([]netip.AddrPort, error) {
	if c.Node.Network != node.Main || len(c.Node.Bootstrap) > 0 || len(c.Discover.Seeds) == 0 {
		return nil
	}
	return c.Discover.LookUpSeeds
}

var (
	size = kind[int64]{
		parse: func(l literal) (int64, error) {
			n, err := humanize.ParseBytes(l.text)
			if err != nil || n < mebibyte || n > 1<<50 || strings.Contains(l.text, ",") {
				return 0, fmt.Errorf("%.40q is not a size from 1MiB to 1PiB, such as 512MiB or 20GiB", l.text)
			}
			return int64(n), nil
		},
		show: func(n int64) string {
			if n%mebibyte != 0 {
				return quote(fmt.Sprintf("%dB", n))
			}
			return quote(fmt.Sprintf("%dMiB", n/mebibyte))
		},
	}
	negated = kind[bool]{
		parse: func(l literal) (bool, error) {
			on, err := boolean.parse(l)
			return !on, err
		},
		show: func(off bool) string { return boolean.show(!off) },
	}
)
