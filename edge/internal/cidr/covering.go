package cidr

import (
	"iter"
	"net/netip"

	"github.com/gaissmai/bart"
)

// Covering yields the values of the prefixes in table that cover prefix,
// longest first. Unlike bart's Supernets it does not allocate.
func Covering[V any](table *bart.Table[V], prefix netip.Prefix) iter.Seq[V] {
	return func(yield func(V) bool) {
		for next := prefix; ; {
			match, value, ok := table.LookupPrefixLPM(next)
			if !ok || !yield(value) || match.Bits() == 0 {
				return
			}
			next = netip.PrefixFrom(match.Addr(), match.Bits()-1)
		}
	}
}
