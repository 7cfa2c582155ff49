package nettest

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

const linkUpTimeout = 10 * time.Second

// End is one end of a virtual link.
type End struct {
	Namespace *Namespace
	// Name names the interface, such as "eth0".
	Name string
	// Addrs are its addresses with their subnets' lengths, such as 192.0.2.1/24.
	Addrs []netip.Prefix
}

// Join connects two namespaces with a veth pair, ready for traffic on return.
func Join(a, b End) error {
	err := a.Namespace.Do(func() error {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName, veth.PeerNamespace = a.Name, b.Name, netlink.NsFd(b.Namespace.handle)
		return netlink.LinkAdd(veth)
	})
	if err != nil {
		return fmt.Errorf("join %s to %s: %w", a.Name, b.Name, err)
	}
	return bringUp(a, b)
}

func bringUp(a, b End) error {
	for _, end := range []End{a, b} {
		// Duplicate address detection would hold IPv6 back for a second or two.
		if err := end.Namespace.Sysctl("ipv6/conf/"+end.Name+"/accept_dad", "0"); err != nil {
			return err
		}
		if err := end.Namespace.withLink(end.Name, netlink.LinkSetUp); err != nil {
			return err
		}
	}
	for _, end := range []End{a, b} {
		if err := end.Namespace.withLink(end.Name, awaitCarrier); err != nil {
			return err
		}
		if err := end.Namespace.AddAddrs(end.Name, end.Addrs...); err != nil {
			return err
		}
	}
	return nil
}

func hasCarrier(link netlink.Link) bool {
	attrs := link.Attrs()
	// A TAP device does not always report its state.
	return attrs.OperState == netlink.OperUp || link.Type() == "tuntap" && attrs.RawFlags&unix.IFF_RUNNING != 0
}

func awaitCarrier(link netlink.Link) (err error) {
	for start := time.Now(); !hasCarrier(link); time.Sleep(time.Millisecond) {
		if time.Since(start) > linkUpTimeout {
			return fmt.Errorf("no carrier after %v", linkUpTimeout)
		}
		if link, err = netlink.LinkByIndex(link.Attrs().Index); err != nil {
			return err
		}
	}
	return nil
}

// awaitLocal waits for the route that delivers addr's packets, which IPv6 adds in the background.
func awaitLocal(addr netip.Addr) error {
	for start := time.Now(); time.Since(start) < linkUpTimeout; time.Sleep(time.Millisecond) {
		if routes, err := netlink.RouteGet(addr.AsSlice()); err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL {
			return nil
		}
	}
	return fmt.Errorf("%v is not local after %v", addr, linkUpTimeout)
}

// AddAddrs gives an interface more addresses, ready for traffic on return if it is up.
func (ns *Namespace) AddAddrs(name string, addrs ...netip.Prefix) error {
	return ns.withLink(name, func(link netlink.Link) error {
		for _, addr := range addrs {
			if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: netipx.PrefixIPNet(addr), Flags: unix.IFA_F_NODAD}); err != nil {
				return fmt.Errorf("add %v: %w", addr, err)
			}
			if hasCarrier(link) && !addr.Addr().IsLinkLocalUnicast() {
				if err := awaitLocal(addr.Addr()); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// AddRoute routes a prefix through a gateway.
func (ns *Namespace) AddRoute(to netip.Prefix, gateway netip.Addr) error {
	err := ns.Do(func() error {
		return netlink.RouteAdd(&netlink.Route{Dst: netipx.PrefixIPNet(to), Gw: gateway.AsSlice()})
	})
	if err != nil {
		return fmt.Errorf("route %v through %v: %w", to, gateway, err)
	}
	return nil
}

func (ns *Namespace) withLink(name string, f func(netlink.Link) error) error {
	err := ns.Do(func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		return f(link)
	})
	if err != nil {
		return fmt.Errorf("interface %s: %w", name, err)
	}
	return nil
}
