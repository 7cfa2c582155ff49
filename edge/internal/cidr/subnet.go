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

// Wide returns about as much of the internet around addr as one provider holds.
func Wide(addr netip.Addr) netip.Prefix {
	return netip.PrefixFrom(addr, min(addr.BitLen()/2, 32)).Masked()
}
