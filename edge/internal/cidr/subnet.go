package cidr

import "net/netip"

// Subnet returns the /24 or the /48 of prefix, or prefix itself if that is wider.
func Subnet(prefix netip.Prefix) netip.Prefix {
	bits := 48
	if prefix.Addr().Is4() {
		bits = 24
	}
	return netip.PrefixFrom(prefix.Addr(), min(bits, prefix.Bits())).Masked()
}
