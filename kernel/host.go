package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	mdnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// hostDebounce lets a burst of changes pass before it is reported.
	hostDebounce = 200 * time.Millisecond
	// hostPoll is how often to poll while notifications are unavailable.
	hostPoll = 5 * time.Second
	// hostAttempts bounds the rereading of tables that change while being read.
	hostAttempts = 5
)

// HostAddress is one of the host's own addresses, or one of its gateways.
type HostAddress struct {
	Addr      netip.Addr
	Gateway   bool
	Interface string
}

// HostAddresses lists the host's addresses and the gateways of all its routing
// tables, sorted by address. It needs no privilege.
func HostAddresses() (found []HostAddress, err error) {
	for range hostAttempts {
		if found, err = readHost(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return found, err
}

func readHost() ([]HostAddress, error) {
	links, err := net.Interfaces() // The library's listing also asks each SR-IOV function for its state, which is slow.
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	names := make(map[int]string, len(links))
	for _, link := range links {
		names[link.Index] = link.Name
	}
	found := map[HostAddress]struct{}{}
	add := func(ip net.IP, gateway bool, index int) {
		if addr, ok := netip.AddrFromSlice(ip); ok {
			found[HostAddress{addr.Unmap(), gateway, names[index]}] = struct{}{}
		}
	}
	addHop := func(gateway net.IP, via netlink.Destination, index int) {
		if other, ok := via.(*netlink.Via); ok { // a gateway of the other family
			gateway = other.Addr
		}
		add(gateway, true, index)
	}

	addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	for _, a := range addrs {
		add(a.IP, false, a.LinkIndex)
	}
	everyTable := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
	err = netlink.RouteListFilteredIter(netlink.FAMILY_ALL, everyTable, netlink.RT_FILTER_TABLE, func(r netlink.Route) bool {
		addHop(r.Gw, r.Via, r.LinkIndex)
		for _, hop := range r.MultiPath {
			addHop(hop.Gw, hop.Via, hop.LinkIndex)
		}
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	return slices.SortedFunc(maps.Keys(found), func(a, b HostAddress) int {
		return cmp.Or(a.Addr.Compare(b.Addr), cmp.Compare(a.Interface, b.Interface))
	}), nil
}

// WatchHost calls changed whenever [HostAddresses] may have a new answer, at
// most five times a second, until ctx ends. The first call comes at once,
// to cover changes made before the watch began.
func WatchHost(ctx context.Context, changed func()) {
	for ctx.Err() == nil {
		// Each round has a fresh socket, so nothing queued needs draining.
		events, err := mdnetlink.Dial(unix.NETLINK_ROUTE, &mdnetlink.Config{
			Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE,
		})
		changed()
		pause := hostPoll
		if err == nil {
			awaitEvent(ctx, events)
			pause = hostDebounce
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func awaitEvent(ctx context.Context, events *mdnetlink.Conn) {
	defer events.Close()
	defer context.AfterFunc(ctx, func() { events.Close() })()
	_, _ = events.Receive() // an overflow also means a change
}
