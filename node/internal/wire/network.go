package wire

import (
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// Rules are the thresholds that every member of one network shares.
type Rules struct {
	IdentityBits  uint8         // work behind a server's id
	RequestBits   uint8         // work on a request bound to one server
	BootstrapBits uint8         // work on a request bound to none
	ClockDrift    time.Duration // how far a request's time may be from ours
	FutureLimit   time.Duration // how far ahead a signed record may be dated
	PublicOnly    bool          // whether peers need public addresses
}

// Main is the public network; Dev matches the stock software's debug builds.
var (
	Main = Rules{
		IdentityBits: 32, RequestBits: 16, BootstrapBits: 18,
		ClockDrift: 5 * time.Minute, FutureLimit: 10 * time.Minute, PublicOnly: true,
	}
	Dev = Rules{
		IdentityBits: 2, RequestBits: 1, BootstrapBits: 3,
		ClockDrift: 40 * time.Minute, FutureLimit: 80 * time.Minute,
	}
)

// RulesOf returns the rules of "main" or "dev".
func RulesOf(name string) (Rules, error) {
	switch name {
	case "main":
		return Main, nil
	case "dev":
		return Dev, nil
	}
	return Rules{}, fmt.Errorf("unknown network %q: want main or dev", name)
}

// Admits reports whether a peer on this network may have that address.
func (r Rules) Admits(address netip.AddrPort) bool {
	ip := address.Addr().Unmap()
	if !ip.IsValid() || ip.IsUnspecified() || ip.IsMulticast() || ip.Zone() != "" || address.Port() == 0 {
		return false
	}
	return !r.PublicOnly || IsPublic(ip)
}

var (
	globalIPv6 = netip.MustParsePrefix("2000::/3")

	// What netip counts as global unicast, though no public host has it.
	reserved = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"),
		netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("192.0.2.0/24"),
		netip.MustParsePrefix("192.88.99.0/24"),
		netip.MustParsePrefix("198.18.0.0/15"),
		netip.MustParsePrefix("198.51.100.0/24"),
		netip.MustParsePrefix("203.0.113.0/24"),
		netip.MustParsePrefix("240.0.0.0/4"),
		netip.MustParsePrefix("2001::/23"),
		netip.MustParsePrefix("2001:db8::/32"),
		netip.MustParsePrefix("2002::/16"),
		netip.MustParsePrefix("3fff::/20"),
	}
)

// IsPublic reports whether ip can be a host on the public internet.
func IsPublic(ip netip.Addr) bool {
	ip = ip.Unmap()
	if !ip.IsGlobalUnicast() || ip.IsPrivate() || ip.Is6() && !globalIPv6.Contains(ip) {
		return false
	}
	return !slices.ContainsFunc(reserved, func(p netip.Prefix) bool { return p.Contains(ip) })
}
