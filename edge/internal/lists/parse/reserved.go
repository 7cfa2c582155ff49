package parse

import (
	"net/netip"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
)

var reserved = []struct{ prefix, use string }{
	{"0.0.0.0/8", "this network"},
	{"10.0.0.0/8", "private"},
	{"100.64.0.0/10", "carrier NAT"},
	{"127.0.0.0/8", "loopback"},
	{"169.254.0.0/16", "link-local"},
	{"172.16.0.0/12", "private"},
	{"192.168.0.0/16", "private"},
	{"224.0.0.0/3", "multicast and reserved"},
	{"::1/128", "loopback"},
	{"fc00::/7", "private"},
	{"fe80::/10", "link-local"},
	{"ff00::/8", "multicast"},
}

// veryWide finds an entry wider than a /8 in the public address space.
func veryWide(now time.Time, set *cidr.Set) (entry netip.Prefix, found bool) {
	for first := byte(0); first < 224 && !found; first += 2 {
		entry, _, found = set.Match(now, netip.PrefixFrom(netip.AddrFrom4([4]byte{first}), 7))
	}
	for first := byte(0x20); first < 0x30 && !found; first += 2 {
		entry, _, found = set.Match(now, netip.PrefixFrom(netip.AddrFrom16([16]byte{first}), 7))
	}
	return entry, found
}

// Reserved warns of the private and reserved ranges that a block list reaches into, and of a very wide public one.
func Reserved(now time.Time, set *cidr.Set) (warnings []string) {
	if entry, found := veryWide(now, set); found {
		warnings = append(warnings, "it blocks all of "+entry.String()+", which is much of the internet")
	}
	var touched []string
	for _, r := range reserved {
		if set.Overlaps(now, netip.MustParsePrefix(r.prefix)) {
			touched = append(touched, r.prefix+" ("+r.use+")")
		}
	}
	if touched == nil {
		return warnings
	}
	return append(warnings, "it covers private or reserved addresses, in "+strings.Join(touched, ", "))
}
