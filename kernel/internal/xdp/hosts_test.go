package xdp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/bpf/bpftest"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

func (l *lab) removeAddrs(name string) {
	l.t.Helper()
	device := l.link(name)
	l.do(func() error {
		addrs, err := netlink.AddrList(device, netlink.FAMILY_ALL)
		for _, a := range addrs {
			err = errors.Join(err, netlink.AddrDel(device, &a))
		}
		return err
	})
}

func (l *lab) addHost(ns *nettest.Namespace, name string, cable, host byte) {
	l.t.Helper()
	addrs := hostAddrs(cable, host)
	must(l.t, ns.AddAddrs(name, netip.PrefixFrom(addrs[0], 24), netip.PrefixFrom(addrs[1], 48)))
}

// attachment identifies the link on an interface. It changes with every attach.
func (l *lab) attachment(m *Backend, name string) link.ID {
	l.t.Helper()
	device := l.link(name).Attrs()
	pinned, err := link.LoadPinnedLink(m.pins.linkPath(device.Index), nil)
	must(l.t, err)
	defer pinned.Close()
	info, err := pinned.Info()
	must(l.t, err)
	if !device.Xdp.Attached {
		l.t.Fatalf("%s has no program", name)
	}
	return info.ID
}

// On some cards each attach and detach resets the link, which loses the address, and so on for ever.
func TestStaysAttachedWhileTheAddressIsGone(t *testing.T) {
	for name, guarded := range map[string][]netip.Addr{"wildcard": everywhere, "one address": {addr("10.0.0.1")}} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			m := l.start(guarded)
			first := l.attachment(m, "eth0")
			l.removeAddrs("eth0")
			l.do(m.Check)
			l.expectDetached(m, false, "stays on eth0")
			must(t, m.Close())
			m = l.start(guarded) // a restart in the gap
			l.addHost(l.server, "eth0", 0, 1)
			l.expectDropping(0, true) // before any check
			l.do(m.Check)
			l.expectDetail(m, "eth0 (native)")
			if now := l.attachment(m, "eth0"); now != first {
				t.Errorf("link %d became %d", first, now)
			}
		})
	}
}

// A failed attach can reset the link too.
func TestPauseOutlastsTheAddress(t *testing.T) {
	l := newLab(t)
	m := l.start([]netip.Addr{addr("10.0.1.1")})
	l.plug(1)
	must(t, l.client.Do(m.Check)) // no attempt can succeed from there
	m.attachments.failures[l.link("eth1").Attrs().Index] = attachFailure{errors.New("refused"), time.Hour, time.Now().Add(time.Hour)}
	l.removeAddrs("eth1")
	l.do(m.Check)
	l.addHost(l.server, "eth1", 1, 1)
	l.do(m.Check)
	l.expectDetached(m, true, "refused; will try again")
}

func TestInterfacesAreListedOnlyAfterAnEvent(t *testing.T) {
	l := newLab(t)
	must(t, l.server.Sysctl("ipv6/conf/all/disable_ipv6", "1")) // whose addresses arrive in their own time
	m := l.start(everywhere)
	listedBy := func(check func() error) bool {
		before := m.attachments.host.listed
		l.do(check)
		return m.attachments.host.listed != before
	}
	if !slices.Contains([]bool{listedBy(m.Check), listedBy(m.Check), listedBy(m.Check), listedBy(m.Check)}, false) {
		t.Error("every check lists the interfaces")
	}
	// More events than the socket holds.
	eth0 := l.link("eth0")
	l.do(func() (err error) {
		for n := range 1000 {
			extra := prefix(fmt.Sprintf("172.16.%d.%d/32", n/250, n%250))
			err = errors.Join(err, netlink.AddrAdd(eth0, &netlink.Addr{IPNet: netipx.PrefixIPNet(extra)}))
		}
		return err
	})
	l.add(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}, "10.1.0.1/24")
	l.do(m.Check)
	l.expectDetail(m, "br0 (generic)")
}

// stack puts eth1 on top of eth0 at both ends, as cable 1.
func (l *lab) stack(kind string) {
	l.t.Helper()
	for ns, hosts := range map[*nettest.Namespace][]byte{l.server: {1}, l.client: {2, 3}} {
		err := ns.Do(func() error {
			parent, err := netlink.LinkByName("eth0")
			if err != nil {
				return err
			}
			attrs := netlink.LinkAttrs{Name: "eth1", ParentIndex: parent.Attrs().Index}
			device := map[string]netlink.Link{"vlan": &netlink.Vlan{LinkAttrs: attrs, VlanId: 7}, "macvlan": &netlink.Macvlan{LinkAttrs: attrs}}[kind]
			if err := netlink.LinkAdd(device); err != nil {
				return err
			}
			return errors.Join(ns.Sysctl("ipv6/conf/eth1/accept_dad", "0"), ns.Sysctl("ipv4/conf/all/arp_ignore", "1"), netlink.LinkSetUp(device))
		})
		if errors.Is(err, unix.EOPNOTSUPP) {
			l.t.Skipf(`this kernel has no %s devices; "make test-system" boots one that has`, kind)
		}
		must(l.t, err)
		for _, host := range hosts {
			l.addHost(ns, "eth1", 1, host)
		}
	}
}

func TestAttachesBeneathAVirtualInterface(t *testing.T) {
	for _, kind := range []string{"vlan", "macvlan"} {
		t.Run(kind+" has its address first", func(t *testing.T) {
			l := newLab(t)
			l.removeAddrs("eth0")
			l.stack(kind)
			m := l.start(everywhere)
			l.expectDropping(1, true)
			l.addHost(l.server, "eth0", 0, 1)
			l.do(m.Check)
			l.expectDetail(m, "eth0 (native)")
			l.expectDropping(0, true)
		})
		t.Run(kind+" has an earlier version's link", func(t *testing.T) {
			l := newLab(t)
			l.stack(kind)
			m := l.open(Options{PinDir: l.pinDir, Addrs: []netip.Addr{addr("10.9.9.9")}})
			index := l.link("eth1").Attrs().Index
			l.do(func() error {
				old, err := link.AttachXDP(link.XDPOptions{Program: m.Filter.Program(), Interface: index, Flags: link.XDPGenericMode})
				if err != nil {
					return err
				}
				return errors.Join(old.Pin(m.pins.linkPath(index)), old.Close(), m.Close())
			})
			l.expectDetail(l.start(everywhere), "eth0 (native)")
			l.expectDropping(0, true)
			l.expectDropping(1, true)
		})
	}
}

func TestPortThatGainsAnAddressAfterItsBridge(t *testing.T) {
	l := newLab(t)
	l.removeAddrs("eth0")
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}
	l.add(bridge, "10.1.0.1/24")
	port := l.link("eth0")
	l.do(func() error { return netlink.LinkSetMaster(port, bridge) })
	m := l.start(everywhere)
	must(t, l.server.AddAddrs("eth0", prefix("10.2.0.1/24")))
	l.do(m.Check)
	l.expectDetail(m, "eth0 (native), br0 (generic)")
}

// The far end of the cable sends each padded frame back with only its Ethernet header in the first buffer.
func TestFrameWithItsHeadersInFragments(t *testing.T) {
	for family := range 2 {
		l := newLab(t)
		for _, ns := range []*nettest.Namespace{l.server, l.client} {
			must(t, ns.Do(func() error {
				return netlink.LinkSetMTU(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}}, 9000)
			}))
		}
		m := l.start(everywhere)
		from := func(host byte) netip.AddrPort { return netip.AddrPortFrom(hostAddrs(0, host)[family], 40000) }
		datagram := func(host byte) []byte {
			return nettest.UDP(from(host), netip.AddrPortFrom(hostAddrs(0, 1)[family], guardedPort), []byte("hello"))
		}
		const ethernet = 14
		length := len(datagram(2))
		scatter, err := bpftest.Scatter(int32(ethernet+length), ethernet, nil)
		must(t, err)
		defer scatter.Close()
		must(t, l.client.Do(func() error {
			farEnd, err := netlink.LinkByName("eth0")
			if err != nil {
				return err
			}
			return netlink.LinkSetXdpFdWithFlags(farEnd, scatter.FD(), unix.XDP_FLAGS_DRV_MODE)
		}))
		self := nettest.End{Namespace: l.server, Name: "eth0"}
		forger, err := nettest.NewForger(self, self)
		must(t, err)
		defer forger.Close()
		padding := make([]byte, bpftest.ScatterPadding-ethernet-length)
		must(t, forger.Send(append(datagram(2), padding...), append(datagram(3), padding...)))

		must(t, l.listener.SetReadDeadline(time.Now().Add(20*time.Second)))
		_, sender, err := l.listener.ReadFromUDPAddrPort(make([]byte, 16))
		must(t, err)
		stats, err := m.Stats()
		if must(t, err); sender.Addr().Unmap() != from(3).Addr() || stats.DroppedPackets != 1 {
			t.Errorf("heard %v first, and dropped %d", sender, stats.DroppedPackets)
		}
	}
}
