package xdp

import (
	"errors"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestOnlyGuardedInterfacesAreHooked(t *testing.T) {
	l := newLab(t)
	l.plug(1)
	m := l.start([]netip.Addr{addr("::ffff:10.0.1.1"), addr("127.0.0.1")})
	l.expectDetail(m, "lo (skipped: loopback), eth1 (native)")
	l.expectDropping(0, false)
	l.expectDropping(1, true)
}

func TestKindsOfInterface(t *testing.T) {
	l := newLab(t)
	l.plug(1)
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}
	l.add(bridge, "10.1.0.1/24")
	l.add(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "port0", MasterIndex: bridge.Index}, PeerName: "unused0"}, "fe80::1/64")
	l.add(&netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: "tun0"}, Mode: netlink.TUNTAP_MODE_TUN}, "10.2.0.1/24")
	for _, ns := range []func(func() error) error{l.server.Do, l.client.Do} {
		must(t, ns(func() error {
			return netlink.LinkSetMTU(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "eth1"}}, 9000)
		}))
	}

	m := l.start(everywhere)
	l.expectDetail(m, "eth0 (native), eth1 (native), br0 (generic), tun0 (skipped: no Ethernet header)")
	l.expectDropping(1, true)
	for _, name := range []string{"lo", "port0", "unused0", "tun0"} {
		if l.link(name).Attrs().Xdp.Attached {
			t.Errorf("%s has a program", name)
		}
	}
}

func TestGenericModeDrops(t *testing.T) {
	l := newLab(t)
	port, bridge := l.link("eth0"), &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}
	l.do(func() error { return netlink.LinkAdd(bridge) })
	must(t, l.server.Sysctl("ipv6/conf/br0/accept_dad", "0"))
	l.do(func() error {
		addrs, err := netlink.AddrList(port, netlink.FAMILY_ALL)
		for _, a := range addrs {
			err = errors.Join(err, netlink.AddrDel(port, &a))
		}
		return errors.Join(err, netlink.LinkSetMaster(port, bridge), netlink.LinkSetUp(bridge))
	})
	must(t, l.server.AddAddrs("br0", prefix("10.0.0.1/24"), prefix("fd00:0:0:1::1/48")))
	m := l.start(everywhere)
	l.expectDetail(m, "br0 (generic); generic mode turns GRO off on br0: native mode failed (operation not supported)")
	must(t, m.Close())
	l.expectDetail(l.start(everywhere), "GRO off on br0: native mode failed before the last restart")
	l.expectDropping(0, true)
}

func TestOpenSaysWhyItAttachedNowhere(t *testing.T) {
	l := newLab(t)
	for guarded, why := range map[string]string{"127.0.0.1": "lo (skipped: loopback)", "10.9.9.9": "no interface carries a guarded address [10.9.9.9]"} {
		m := l.start([]netip.Addr{addr(guarded)})
		l.expectDetached(m, false, why)
		must(t, m.Close())
	}
}

func (l *lab) expectDetached(m *Backend, refused bool, why string) {
	l.t.Helper()
	l.expectDetail(m, "waiting for an interface", why)
	if stats, err := m.Stats(); err != nil || !stats.Detached || stats.AttachFailed != refused {
		l.t.Errorf("stats = %+v, %v", stats, err)
	}
}

func TestFailedAttachIsRetried(t *testing.T) {
	l := newLab(t)
	m := l.start([]netip.Addr{addr("10.0.1.1")})
	l.plug(1)
	must(t, l.client.Do(func() error { return m.Sync(state) })) // no attempt can succeed from there
	l.expectDetached(m, true, "will try again")

	index := l.link("eth1").Attrs().Index
	retryIn := func(wait time.Duration) {
		r := m.attachments.failures[index]
		r.retry = time.Now().Add(wait)
		m.attachments.failures[index] = r
	}
	retryIn(-time.Second)
	must(t, l.client.Do(m.Check))
	if pause := m.attachments.failures[index].pause; pause != 2*firstRetry {
		t.Errorf("the pause after a second failure is %v", pause)
	}
	retryIn(time.Hour)
	l.do(m.Check)
	l.expectDropping(1, false)
	retryIn(-time.Second)
	l.do(m.Check)
	l.expectDetail(m, "eth1 (native)")
	l.expectDropping(1, true)
}

func TestAnotherProgramIsLeftAlone(t *testing.T) {
	for name, flags := range map[string]int{"native": unix.XDP_FLAGS_DRV_MODE, "generic": unix.XDP_FLAGS_SKB_MODE} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			const xdpPass = 2
			theirs, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()}})
			must(t, err)
			defer theirs.Close()
			eth0 := l.link("eth0")
			l.do(func() error { return netlink.LinkSetXdpFdWithFlags(eth0, theirs.FD(), flags) })
			id := l.link("eth0").Attrs().Xdp.ProgId

			m := l.start(everywhere)
			l.expectDetached(m, false, "eth0 (skipped: it has another XDP program")
			l.plug(1)
			l.do(m.Check)
			l.expectDetail(m, "eth0 (skipped: it has another XDP program", "eth1 (native)")
			// Even if it had arrived after we looked.
			if l.server.Do(func() error { return m.attachments.attach(eth0.Attrs().Index) }) == nil {
				t.Error("attached over another program")
			}
			if now := l.link("eth0").Attrs().Xdp.ProgId; now != id {
				t.Errorf("program %d became %d", id, now)
			}

			l.do(func() error { return netlink.LinkSetXdpFdWithFlags(eth0, -1, flags) })
			l.do(m.Check)
			l.expectDropping(0, true)
		})
	}
}

// No check reports damage, so none of this counts as a repair.
func TestInterfacesComeAndGo(t *testing.T) {
	l := newLab(t)
	m := l.start([]netip.Addr{addr("10.0.0.1"), addr("10.0.1.1")})

	l.plug(1)
	l.do(m.Check)
	l.expectDropping(1, true)

	l.unplug("eth1")
	l.plug(1)
	l.do(m.Check)
	l.expectDropping(1, true)

	eth1 := l.link("eth1").Attrs().Index
	l.unplug("eth1")
	l.unplug("eth0")
	l.do(m.Check)
	if !m.pins.lacks(eth1) {
		t.Error("eth1 keeps its pin")
	}
	l.expectDetached(m, false, "no interface carries")
	l.plug(0)
	l.do(m.Check)
	l.expectDropping(0, true)
}

func TestDamagedLinksAreRepaired(t *testing.T) {
	l := newLab(t)
	m := l.start(everywhere)

	pinned, err := link.LoadPinnedLink(m.pins.linkPath(l.link("eth0").Attrs().Index), nil)
	must(t, err)
	must(t, errors.Join(pinned.Detach(), pinned.Close()))
	l.expectDropping(0, false)
	l.repair(m, "detached")
	l.expectDropping(0, true)

	must(t, os.RemoveAll(l.pinDir))
	l.repair(m, "lost its pin")
	must(t, m.Close())
	l.expectDropping(0, true)
}

func TestNeverAttachesInAnotherNamespace(t *testing.T) {
	l := newLab(t)
	m := l.start(everywhere)
	l.plug(1)
	must(t, l.client.Do(func() error { return m.Sync(state) }))
	l.expectDetail(m, "eth1 (skipped: called from another network namespace; will try again)")
}
