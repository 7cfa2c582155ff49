package xdp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	mdnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// dumpAttempts bounds how often a listing that raced with a change is repeated.
const dumpAttempts = 10

// iface is a network interface.
type iface struct {
	index int
	name  string
	addrs []netip.Addr
	// parent receives all of this one's frames first, as under a VLAN. master is its bridge or bond. Zero is none.
	parent, master int
	// unsuitable says why the program must stay off it, if so.
	unsuitable string
	// program is the ID of the XDP program on it, anyone's; mode is empty if there is none.
	program uint32
	mode    string
}

const (
	native  = "native"
	generic = "generic"
)

// host is a copy of the namespace's interfaces. A listing holds the kernel's
// lock on all network configuration, so there is one only after an event.
type host struct {
	links, events *mdnetlink.Conn
	addrs         *netlink.Handle

	interfaces map[int]*iface
	listed     time.Time
	outdated   bool
}

func openHost() (*host, error) {
	h := &host{outdated: true}
	var err error
	if h.events, err = mdnetlink.Dial(unix.NETLINK_ROUTE, &mdnetlink.Config{Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR}); err != nil {
		return nil, fmt.Errorf("follow the interfaces: %w", err)
	}
	if h.links, err = mdnetlink.Dial(unix.NETLINK_ROUTE, nil); err != nil {
		return nil, errors.Join(fmt.Errorf("open a routing socket: %w", err), h.events.Close())
	}
	if h.addrs, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return nil, errors.Join(fmt.Errorf("open a routing socket: %w", err), h.events.Close(), h.links.Close())
	}
	return h, nil
}

// refresh lists the interfaces if they may have changed.
func (h *host) refresh() error {
	// An error is an overflow, which also means a change.
	if err := nfnetlink.Drain(h.events, func(mdnetlink.Message) { h.outdated = true }); err == nil && !h.outdated {
		return nil
	}
	return h.list()
}

func (h *host) list() error {
	h.outdated = true
	interfaces, err := dump(h.listLinks)
	if err != nil {
		return fmt.Errorf("list interfaces: %w", err)
	}
	addrs, err := dump(func() ([]netlink.Addr, error) { return h.addrs.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return fmt.Errorf("list addresses: %w", err)
	}
	for _, a := range addrs {
		if addr, ok := netip.AddrFromSlice(a.IP); ok && interfaces[a.LinkIndex] != nil {
			interfaces[a.LinkIndex].addrs = append(interfaces[a.LinkIndex].addrs, addr.Unmap())
		}
	}
	h.interfaces, h.listed, h.outdated = interfaces, time.Now(), false
	return nil
}

// listLinks differs from the library's in not asking about SR-IOV functions, each of which takes the card milliseconds.
func (h *host) listLinks() (map[int]*iface, error) {
	replies, err := h.links.Execute(mdnetlink.Message{
		Header: mdnetlink.Header{Type: unix.RTM_GETLINK, Flags: mdnetlink.Request | mdnetlink.Dump},
		Data:   make([]byte, unix.SizeofIfInfomsg),
	})
	if err != nil {
		return nil, err
	}
	interfaces := map[int]*iface{}
	for _, reply := range replies {
		if reply.Header.Flags&mdnetlink.DumpInterrupted != 0 {
			return nil, netlink.ErrDumpInterrupted
		}
		l, err := netlink.LinkDeserialize(nil, reply.Data)
		if err != nil {
			return nil, err
		}
		interfaces[l.Attrs().Index] = ifaceOf(l)
	}
	return interfaces, nil
}

func dump[T any](list func() (T, error)) (items T, err error) {
	for range dumpAttempts {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

func (h *host) close() error {
	h.addrs.Close()
	return errors.Join(h.events.Close(), h.links.Close())
}

func ifaceOf(l netlink.Link) *iface {
	attrs := l.Attrs()
	i := &iface{index: attrs.Index, name: attrs.Name, master: attrs.MasterIndex}
	// With a namespace ID, the parent's index is another namespace's.
	if slices.Contains([]string{"vlan", "macvlan", "ipvlan"}, l.Type()) && attrs.NetNsID < 0 {
		i.parent = attrs.ParentIndex
	}
	switch {
	case attrs.Flags&net.FlagLoopback != 0:
		i.unsuitable = "loopback"
	case attrs.EncapType != "ether":
		i.unsuitable = "no Ethernet header"
	}
	if xdp := attrs.Xdp; xdp != nil && xdp.Attached {
		i.program, i.mode = xdp.ProgId, native
		if xdp.AttachMode == nl.XDP_ATTACHED_SKB {
			i.mode = generic
		}
	}
	return i
}

// carries reports whether the interface has a guarded address. An unspecified one stands for any.
func (i *iface) carries(guarded netip.Addr) bool {
	return slices.ContainsFunc(i.addrs, func(addr netip.Addr) bool {
		if guarded.Unmap().IsUnspecified() {
			// A port of a bridge or bond gets a link-local address that nothing uses.
			isIdle := i.master != 0 && addr.IsLinkLocalUnicast()
			return !addr.IsLoopback() && !isIdle
		}
		zone := guarded.Zone()
		return guarded.WithZone("").Unmap() == addr && (zone == "" || zone == i.name || zone == strconv.Itoa(i.index))
	})
}
