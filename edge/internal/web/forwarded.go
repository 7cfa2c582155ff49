package web

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/message"
)

const mostForwardingHops = 32

// findClient charges the request to the client behind a trusted proxy. It
// returns the status to refuse with, if the guard does not admit that client.
func (s *Server) findClient(now time.Time, x *exchange) (refusal int) {
	trusted := func(addr netip.Addr) bool { return s.Guard.Trusts(now, addr) }
	if !s.ForwardedFor || !trusted(x.conn.Slot.Addr()) {
		return 0
	}
	addr := forwardedClient(x.request.Header, trusted)
	if !addr.IsValid() {
		return 0
	}
	client, verdict := s.Admit(now, &s.service, addr, guard.Forwarded)
	switch {
	case client != nil:
	case verdict == guard.Invalid || verdict == guard.Blacklisted || verdict == guard.Banned:
		return http.StatusForbidden
	default:
		x.header.Set("Retry-After", "1")
		return http.StatusTooManyRequests
	}
	x.client, x.request.RemoteAddr = client, netip.AddrPortFrom(addr, 0).String()
	return 0
}

// forwardedClient reads X-Forwarded-For from the right, where trusted proxies
// wrote it, up to the first hop that is not one of them. What stands further left
// was written by that client. It returns the zero address if no client is named.
func forwardedClient(header message.Header, trusted func(netip.Addr) bool) (client netip.Addr) {
	hops := 0
	for _, line := range slices.Backward(slices.Collect(header.Values("X-Forwarded-For"))) {
		for line != "" {
			comma := strings.LastIndexByte(line, ',')
			text := strings.TrimSpace(line[comma+1:])
			if line = line[:max(0, comma)]; text == "" {
				continue
			}
			hop, ok := parseHop(text)
			if !ok {
				return client
			}
			client, hops = hop, hops+1
			if !trusted(hop) || hops == mostForwardingHops {
				return client
			}
		}
	}
	return client
}

// parseHop reads an address, with or without brackets and a port.
func parseHop(text string) (netip.Addr, bool) {
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		return cidr.Canonical(withPort.Addr()), true
	}
	addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	return cidr.Canonical(addr), err == nil
}
