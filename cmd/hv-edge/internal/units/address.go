package units

import (
	"fmt"
	"net/netip"
	"strings"
)

// ParseEndpoint reads an IP address with a port. "localhost" stands for
// 127.0.0.1, and a port alone, as in ":443", for every address.
func ParseEndpoint(text string) (netip.AddrPort, error) {
	expanded := text
	if port, ok := strings.CutPrefix(text, "localhost:"); ok {
		expanded = "127.0.0.1:" + port
	} else if strings.HasPrefix(text, ":") {
		expanded = "[::]" + text
	}
	endpoint, err := netip.ParseAddrPort(expanded)
	if err != nil {
		return endpoint, fmt.Errorf("%.60q is not an IP address with a port, such as 192.0.2.1:443 or [2001:db8::1]:443", text)
	}
	return netip.AddrPortFrom(endpoint.Addr().Unmap(), endpoint.Port()), nil
}

// ParsePeer is ParseEndpoint for an address that can be dialled.
func ParsePeer(text string) (netip.AddrPort, error) {
	peer, err := ParseEndpoint(text)
	if err == nil && (peer.Port() == 0 || peer.Addr().WithZone("").IsUnspecified()) {
		err = fmt.Errorf("%q cannot be dialled: name one address and a port above 0", text)
	}
	return peer, err
}

// Prefix writes a prefix as people do: a single address has no length.
func Prefix(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return prefix.String()
}
