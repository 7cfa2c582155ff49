package listfile

import (
	"net/netip"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/prefixset"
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

// Reserved warns of the private and reserved ranges that a block list reaches into.
func Reserved(now time.Time, set *prefixset.Set) (warnings []string) {
	var touched []string
	for _, r := range reserved {
		if set.Overlaps(now, netip.MustParsePrefix(r.prefix)) {
			touched = append(touched, r.prefix+" ("+r.use+")")
		}
	}
	if touched == nil {
		return nil
	}
	return []string{"it covers private or reserved addresses, in " + strings.Join(touched, ", ")}
}
