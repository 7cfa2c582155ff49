package lab

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/hv-edge/hv-edge/kernel/nettest"
)

// Region is a part of the world that reaches the host over a slow link of its own.
type Region struct {
	// Link can be made better or worse while in use.
	Link *nettest.SlowLink

	lab                *Lab
	namespace          *nettest.Namespace
	gateway4, gateway6 netip.Addr
}

// Region adds another link to the host. Each needs a number of its own.
func (l *Lab) Region(number uint8, impairment nettest.Impairment) (*Region, error) {
	ns, err := nettest.New()
	if err != nil {
		return nil, err
	}
	l.undo = append(l.undo, ns.Close)
	end := func(ns *nettest.Namespace, name string, last uint8) nettest.End {
		return nettest.End{Namespace: ns, Name: name, Addrs: []netip.Prefix{
			netip.PrefixFrom(netip.AddrFrom4([4]byte{10, number, 0, last}), 24),
			netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 3: number, 15: last}), 64),
		}}
	}
	near, far := end(l.Host, fmt.Sprint("slow", number), 1), end(ns, link, 254)
	r := &Region{lab: l, namespace: ns, gateway4: far.Addrs[0].Addr(), gateway6: far.Addrs[1].Addr()}
	if r.Link, err = nettest.JoinSlow(near, far, impairment); err != nil {
		return nil, err
	}
	l.undo = append(l.undo, r.Link.Close)
	return r, errors.Join(
		ns.AddRoute(netip.PrefixFrom(Host4, 32), near.Addrs[0].Addr()),
		ns.AddRoute(netip.PrefixFrom(Host6, 128), near.Addrs[1].Addr()),
	)
}

// Visitor gives the region another address.
func (r *Region) Visitor(addr netip.Addr) (*Visitor, error) {
	host, gateway, single := Host4, r.gateway4, netip.PrefixFrom(addr, addr.BitLen())
	if addr.Is6() {
		host, gateway = Host6, r.gateway6
	}
	v := &Visitor{Addr: addr, Target: netip.AddrPortFrom(host, Port), Dial: r.namespace.Dialer(addr)}
	return v, errors.Join(r.namespace.AddAddrs(link, single), r.lab.Host.AddRoute(single, gateway))
}
