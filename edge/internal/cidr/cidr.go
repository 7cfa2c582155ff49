// Package cidr reads addresses and prefixes as people write them, and holds many
// of them: in a compact [Set] that never changes, or a [Table] of bounded size.
package cidr

import (
	"fmt"
	"net/netip"
	"strings"
)

// Canonical is the form in which the edge compares addresses.
func Canonical(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// Single returns the prefix that holds addr alone.
func Single(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// Masked returns prefix without host bits, and as IPv4 if it lies within ::ffff:0:0/96.
func Masked(prefix netip.Prefix) netip.Prefix {
	prefix = prefix.Masked()
	if prefix.Addr().Is4In6() {
		return netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix
}

// Parse reads an address or a CIDR prefix.
func Parse(text string) (netip.Prefix, error) {
	host, _, hasLength := strings.Cut(text, "/")
	addr, err := netip.ParseAddr(host)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%.60q is not an address or prefix, such as 192.0.2.7 or 2001:db8::/48", text)
	}
	if !hasLength {
		return Single(Canonical(addr)), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%.60q is not a prefix: the length after the slash must be 0 to %d", text, addr.BitLen())
	}
	if addr.Is4In6() && prefix.Bits() < 96 {
		return netip.Prefix{}, fmt.Errorf("%.60q mixes an IPv4 address with an IPv6 length: write it as plain IPv4", text)
	}
	return Masked(prefix), nil
}

// Covers reports whether every address of inner lies in outer.
func Covers(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// Text writes a prefix as people do: a single address has no length.
func Text(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return prefix.String()
}

// Vast reports whether prefix is public, and wider than a /8 in IPv4 or a /16 in IPv6.
func Vast(prefix netip.Prefix) bool {
	addr := prefix.Addr()
	if addr.Is4() {
		return prefix.Bits() < 8
	}
	return prefix.Bits() < 7 || prefix.Bits() < 16 && !addr.IsPrivate() && !addr.IsLinkLocalUnicast()
}
