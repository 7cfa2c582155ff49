package guard

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

// class says which limits apply to an address.
type class uint8

const (
	ordinary class = iota
	// A relay carries many clients' traffic: it has large limits of its own, and is never banned.
	relay
	// An exempt address is bound by the global cap alone.
	exempt
)

// identity is what the lists and the ban table say about an address.
type identity struct {
	addr   netip.Addr
	limits *limits.Limits
	class  class
	// proxied means that a proxy supplied this address.
	proxied bool
	// blocked is Invalid, Blacklisted or Banned, or else Admit.
	blocked Verdict
}

func (g *Guard) identify(now time.Time, addr netip.Addr, proxied bool) identity {
	addr = cidr.Canonical(addr)
	id := identity{addr: addr, limits: g.cfg.Limits.For(addr), proxied: proxied}
	if !addr.IsValid() || addr.IsUnspecified() {
		id.blocked = Invalid
		return id
	}
	// Only a socket's real peer can be loopback.
	ignored := bans.NotAllowed
	if proxied {
		ignored = bans.AllowLoopback
	}
	switch kind := g.cfg.Allow.Match(now, cidr.Single(addr), ignored).Kind; kind {
	case bans.NotAllowed:
		if banned, listed := g.cfg.Bans.Blocks(now, addr); listed {
			id.blocked = Blacklisted
		} else if banned {
			id.blocked = Banned
		}
	case bans.AllowListed:
		id.class = exempt
	default:
		if id.class = relay; kind == bans.AllowLoopback {
			id.class = exempt
		}
		// Public block lists name loopback and private addresses, so only an entry
		// that the operator typed for this very address shows that they mean it.
		if g.cfg.Bans.ListsExactly(addr) {
			id.blocked = Blacklisted
		}
	}
	return id
}

func (id *identity) key() netip.Prefix {
	if id.class == relay {
		return cidr.Single(id.addr)
	}
	return id.limits.Source(id.addr)
}

func (g *Guard) reidentify(now time.Time, id *identity) identity {
	return g.identify(now, id.addr, id.proxied)
}

// MustClose reports whether the slot's address has since been banned or listed.
func (g *Guard) MustClose(now time.Time, s *Slot) bool {
	return !g.Observing() && g.reidentify(now, &s.identity).blocked != Admit
}

// Sender is the class of a packet's source address, which is unproven.
type Sender uint8

// The senders.
const (
	Stranger Sender = iota
	Known
	Exempt
	Blocked
)

// Classify looks up the source of a packet, and returns the prefix to charge it
// to. It records nothing, since the address may be forged.
func (g *Guard) Classify(now time.Time, addr netip.Addr) (Sender, netip.Prefix) {
	id := g.identify(now, addr, false)
	source := id.key()
	switch {
	case id.blocked != Admit:
		return Blocked, source
	case id.class != ordinary:
		return Exempt, source
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isKnown(g.instant(now), source, id.limits) {
		return Known, source
	}
	return Stranger, source
}

// Trusts reports whether addr is a trusted proxy.
func (g *Guard) Trusts(now time.Time, addr netip.Addr) bool { return g.cfg.Allow.Trusts(now, addr) }

// Subject is an address as the operator's rules see it.
type Subject struct {
	Source, Subnet netip.Prefix
	// Allowed means that it is on the allow list, and Counted that it can be banned.
	Allowed, Counted, Known bool
}

// Subject looks up a proven address.
func (g *Guard) Subject(now time.Time, addr netip.Addr, proxied bool) Subject {
	id := g.identify(now, addr, proxied)
	g.mu.Lock()
	defer g.mu.Unlock()
	return Subject{
		Source: id.key(), Subnet: id.limits.Subnet(id.addr), Allowed: id.class == exempt && !id.addr.IsLoopback(),
		Counted: id.class == ordinary, Known: g.isKnown(g.instant(now), id.key(), id.limits),
	}
}
