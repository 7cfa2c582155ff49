package daemon

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/hv-edge/hv-edge/kernel"
)

// guessAddress picks the address that the node announces: of those that it
// listens on, the one that most peers can reach.
func guessAddress(listen []netip.AddrPort) (netip.AddrPort, error) {
	host, err := kernel.HostAddresses()
	if err != nil {
		return netip.AddrPort{}, err
	}
	var candidates []netip.AddrPort
	for _, l := range listen {
		if !l.Addr().IsUnspecified() {
			candidates = append(candidates, l)
			continue
		}
		candidates = append(candidates, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), l.Port()))
		for _, h := range host {
			if !h.Gateway && h.Addr.IsGlobalUnicast() && (h.Addr.Is4() || l.Addr().Is6()) {
				candidates = append(candidates, netip.AddrPortFrom(h.Addr, l.Port()))
			}
		}
	}
	return slices.MaxFunc(candidates, func(a, b netip.AddrPort) int { return cmp.Compare(reach(a.Addr()), reach(b.Addr())) }), nil
}

func reach(addr netip.Addr) int {
	switch {
	case !addr.IsGlobalUnicast():
		return 0
	case addr.IsPrivate():
		return 1
	case addr.Is6():
		// Stock servers speak IPv4 only.
		return 2
	default:
		return 3
	}
}
