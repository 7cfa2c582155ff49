package guard

import (
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/allow"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// class says which limits bind a caller.
type class uint8

const (
	ordinary class = iota
	// A relay speaks for many clients: it has large limits of its own, and is never banned.
	relay
	// An exempt caller is bound by the global cap alone.
	exempt
)

// caller is what the lists and the ban table say about an address.
type caller struct {
	addr   netip.Addr
	limits *limits.Limits
	class  class
	// barred is Invalid, Blacklisted or Banned, or else Admit.
	barred Verdict
}

func (g *Guard) identify(now time.Time, addr netip.Addr) caller {
	addr = address.Canonical(addr)
	c := caller{addr: addr, limits: g.cfg.Networks.For(addr)}
	if !addr.IsValid() || addr.IsUnspecified() {
		c.barred = Invalid
		return c
	}
	switch kind := g.cfg.Allow.Match(now, address.Single(addr)).Kind; kind {
	case allow.None:
		if g.cfg.Bans.Blocks(now, bans.List, addr) {
			c.barred = Blacklisted
		} else if g.cfg.Bans.Blocks(now, bans.Auto, addr) || g.cfg.Bans.Blocks(now, bans.Manual, addr) {
			c.barred = Banned
		}
	case allow.Allowed:
		c.class = exempt
	default:
		if c.class = relay; kind == allow.Loopback {
			c.class = exempt
		}
		// Public block lists cover loopback and the private ranges wholesale, so
		// only an entry for this very address shows that the operator means it.
		if slices.ContainsFunc(g.cfg.Bans.At(address.Single(addr)), func(b bans.Ban) bool { return b.Origin == bans.List }) {
			c.barred = Blacklisted
		}
	}
	return c
}

func (c *caller) key() netip.Prefix {
	if c.class == relay {
		return address.Single(c.addr)
	}
	return c.limits.Source(c.addr)
}

// Barred reports whether addr is banned or listed, so that its connections must close.
func (g *Guard) Barred(now time.Time, addr netip.Addr) bool {
	return g.identify(now, addr).barred != Admit
}
