package guard

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/allow"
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
	// hearsay means that a proxy named this address.
	hearsay bool
	// barred is Invalid, Blacklisted or Banned, or else Admit.
	barred Verdict
}

func (g *Guard) identify(now time.Time, addr netip.Addr, hearsay bool) caller {
	addr = address.Canonical(addr)
	c := caller{addr: addr, limits: g.cfg.Limits.For(addr), hearsay: hearsay}
	if !addr.IsValid() || addr.IsUnspecified() {
		c.barred = Invalid
		return c
	}
	// Only a socket's real peer can be loopback.
	ignored := allow.None
	if hearsay {
		ignored = allow.Loopback
	}
	switch kind := g.cfg.Allow.Match(now, address.Single(addr), ignored).Kind; kind {
	case allow.None:
		if banned, listed := g.cfg.Bans.Blocks(now, addr); listed {
			c.barred = Blacklisted
		} else if banned {
			c.barred = Banned
		}
	case allow.Allowed:
		c.class = exempt
	default:
		if c.class = relay; kind == allow.Loopback {
			c.class = exempt
		}
		// Public block lists name loopback and private addresses, so only an entry
		// that the operator typed for this very address shows that they mean it.
		if g.cfg.Bans.Singles(addr) {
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

// again looks the caller up afresh.
func (g *Guard) again(now time.Time, c *caller) caller { return g.identify(now, c.addr, c.hearsay) }

// Evicts reports whether the slot's holder has been banned or listed, and so must go.
func (g *Guard) Evicts(now time.Time, s *Slot) bool {
	return !g.Observing() && g.again(now, &s.caller).barred != Admit
}

// Sender is what a packet's unproven source address amounts to.
type Sender uint8

// The senders.
const (
	Stranger Sender = iota
	Known
	Spared
	Barred
)

// Screen classifies the source of a packet, and returns the prefix to charge it
// to. It records nothing, since the address may be forged.
func (g *Guard) Screen(now time.Time, addr netip.Addr) (Sender, netip.Prefix) {
	c := g.identify(now, addr, false)
	source := c.key()
	switch {
	case c.barred != Admit:
		return Barred, source
	case c.class != ordinary:
		return Spared, source
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isKnown(g.instant(now), source, c.limits) {
		return Known, source
	}
	return Stranger, source
}

// Trusts reports whether addr is a trusted proxy.
func (g *Guard) Trusts(now time.Time, addr netip.Addr) bool { return g.cfg.Allow.Trusts(now, addr) }
