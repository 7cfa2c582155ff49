package xdp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
)

// dumpAttempts bounds how often a listing that raced with a change is repeated.
const dumpAttempts = 10

// iface is an interface that carries a guarded address.
type iface struct {
	index int
	name  string
	// unsuitable says why the program must stay off it, if so.
	unsuitable string
	// program is the ID of the XDP program on it, anyone's; mode is empty if there is none.
	program uint32
	mode    string
}

// guardedInterfaces lists the interfaces that carry any of the addresses.
func guardedInterfaces(routing *netlink.Handle, guarded []netip.Addr) ([]iface, error) {
	links, err := dump(routing.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	addrs, err := dump(func() ([]netlink.Addr, error) { return routing.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	carried := map[int][]netip.Addr{}
	for _, a := range addrs {
		if addr, ok := netip.AddrFromSlice(a.IP); ok {
			carried[a.LinkIndex] = append(carried[a.LinkIndex], addr.Unmap())
		}
	}
	var found []iface
	for _, l := range links {
		attrs := l.Attrs()
		if slices.ContainsFunc(carried[attrs.Index], func(addr netip.Addr) bool { return isGuarded(addr, attrs, guarded) }) {
			found = append(found, ifaceOf(attrs))
		}
	}
	return found, nil
}

func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range dumpAttempts {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

func isGuarded(addr netip.Addr, on *netlink.LinkAttrs, guarded []netip.Addr) bool {
	return slices.ContainsFunc(guarded, func(g netip.Addr) bool {
		if g.Unmap().IsUnspecified() {
			// A port of a bridge or bond gets a link-local address that nothing uses.
			isIdle := on.MasterIndex != 0 && addr.IsLinkLocalUnicast()
			return !addr.IsLoopback() && !isIdle
		}
		zone := g.Zone()
		return g.WithZone("").Unmap() == addr && (zone == "" || zone == on.Name || zone == strconv.Itoa(on.Index))
	})
}

func ifaceOf(attrs *netlink.LinkAttrs) iface {
	i := iface{index: attrs.Index, name: attrs.Name}
	switch {
	case attrs.Flags&net.FlagLoopback != 0:
		i.unsuitable = "loopback"
	case attrs.EncapType != "ether":
		i.unsuitable = "no Ethernet header"
	}
	if xdp := attrs.Xdp; xdp != nil && xdp.Attached {
		i.program, i.mode = xdp.ProgId, "native"
		if xdp.AttachMode == nl.XDP_ATTACHED_SKB {
			i.mode = "generic"
		}
	}
	return i
}
