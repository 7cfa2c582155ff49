package limits

import (
	"net/netip"
	"time"

	"github.com/gaissmai/bart"
)

// networks finds the limits that apply to an address. It never changes once built.
type networks struct {
	fallback  *variants
	overrides bart.Table[*variants]
}

type variants struct{ normal, underAttack Limits }

func newNetworks(fallback Limits, overrides map[netip.Prefix]Limits, attackFactor float64) *networks {
	n := &networks{fallback: &variants{fallback, fallback.tightened(attackFactor)}}
	for prefix, l := range overrides {
		n.overrides.Insert(prefix, &variants{l, l.tightened(attackFactor)})
	}
	return n
}

func (n *networks) find(addr netip.Addr) *variants {
	if v, ok := n.overrides.Lookup(addr); ok {
		return v
	}
	return n.fallback
}

// Scale multiplies a limit, but never turns it off or on.
func Scale(limit int, factor float64) int { return min(limit, max(1, int(float64(limit)*factor))) }

func (l Limits) tightened(factor float64) Limits {
	for _, count := range []*int{
		&l.ConnectionsPerSource, &l.ConnectionsPerSubnet, &l.AttemptsPerSource, &l.AttemptsPerSubnet,
		&l.KnocksPerSource, &l.Requests, &l.ErrorsPerConnection, &l.ResetsPerConnection,
	} {
		*count = Scale(*count, factor)
	}
	// A distant client needs its round trips however hard we are pressed.
	for _, timeout := range []*time.Duration{&l.HandshakeTimeout, &l.HeaderTimeout, &l.BodyTimeout, &l.WriteTimeout, &l.IdleTimeout} {
		*timeout = time.Duration(float64(*timeout) * max(factor, 0.5))
	}
	return l
}
