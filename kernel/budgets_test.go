package kernel

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/nettest"
)

func (r *rig) forger() *nettest.Forger {
	r.Helper()
	forger, err := nettest.NewForger(nettest.End{Namespace: r.outside, Name: "eth0"}, nettest.End{Namespace: r.host, Name: "eth0"})
	r.must(err)
	r.Cleanup(func() { forger.Close() })
	return forger
}

// socketAt keeps its sockets: a closed one can linger in another test's forked child.
func (r *rig) socketAt(local netip.AddrPort) *net.UDPConn {
	r.Helper()
	if r.udpSockets[local] == nil {
		r.must(r.host.Do(func() (err error) {
			r.udpSockets[local], err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(local))
			return err
		}))
		r.Cleanup(func() { r.udpSockets[local].Close() })
	}
	return r.udpSockets[local]
}

// delivered sends datagrams of a size, in fragments if need be, and counts those
// that reach a socket. The allowed gateway follows each with one of its own.
func (r *rig) delivered(from netip.AddrPort, port uint16, size, count int) (arrived int) {
	r.Helper()
	f, forger := familyOf(from.Addr()), r.forger()
	to := netip.AddrPortFrom(f.host.Addr(), port)
	socket := r.socketAt(to)
	r.must(socket.SetReadDeadline(time.Now().Add(patience)))
	chaser, buffer := nettest.UDP(netip.AddrPortFrom(f.gateway.Addr(), 9), to, nil), make([]byte, size)
	for id := range count {
		packets := [][]byte{nettest.UDP(from, to, buffer)}
		if size > 1400 {
			packets = nettest.Fragments(packets[0], 1400, port+uint16(id))
		}
		r.must(r.outside.Do(func() error { return onOneCPU(func() error { return forger.Send(append(packets, chaser)...) }) }))
		for n := size; n > 0; {
			var err error
			n, err = socket.Read(buffer)
			r.must(err)
			arrived += n / size
		}
	}
	return arrived
}

// expectMetered runs send, which must get a second's budget through, and no more
// than the time that it took allows.
func (r *rig) expectMetered(what string, budget int, send func() int) {
	r.Helper()
	start := time.Now()
	if got, most := send(), budget*(2+int(time.Since(start)/time.Second)); got < budget || got > most {
		r.Errorf("%s: %d passed, want %d to %d", what, got, budget, most)
	}
}

func TestDatagramBudgets(t *testing.T) {
	t.Parallel()
	const budget, sent = 20, 100
	r := newRig(t, XDP)
	r.options.Budgets = Budgets{Datagrams: budget, ProvenDatagrams: 10_000}
	r.options.Scope.WholeHost = true
	r.open()
	for _, f := range families {
		open, forged, stranger := netip.AddrPortFrom(f.abuser, 1000), netip.AddrPortFrom(f.abuser, 1001), netip.AddrPortFrom(f.stranger, 1000)
		var err error
		r.asService([]int{unix.CAP_NET_ADMIN}, func() { err = r.fw.AddFlow(Flow{open, guardedPort}) })
		r.must(err)
		r.expectMetered("forgeries", budget, func() int { return r.delivered(forged, guardedPort, 100, sent) })
		r.expectMetered("datagrams of ten fragments", budget/10, func() int { return r.delivered(stranger, guardedPort, 12_500, 20) })
		if flow, elsewhere := r.delivered(open, guardedPort, 100, sent), r.delivered(stranger, otherPort, 4000, sent); flow != sent || elsewhere != sent {
			t.Errorf("%d of the proven flow arrived, and %d fragmented datagrams to another port", flow, elsewhere)
		}
		r.must(r.fw.RemoveFlow(Flow{open, guardedPort}))
		if r.delivered(open, guardedPort, 100, sent) == sent {
			t.Error("the flow outlived its removal")
		}
	}
	if s := r.status(); s.DroppedDatagrams == 0 || s.DroppedPackets+s.DroppedSYNs+s.WouldDrop != 0 {
		t.Errorf("status = %+v", s)
	}
	r.expectNoRepair()

	r.must(r.fw.Close())
	for _, f := range families {
		newcomer := netip.AddrPortFrom(f.host.Addr().Next().Next(), 1000)
		if got := r.delivered(newcomer, guardedPort, 100, sent); got < budget || got == sent {
			t.Errorf("with the daemon gone, %d of %d arrived", got, sent)
		}
	}
	if r.fw.AddFlow(Flow{netip.AddrPortFrom(addr("192.0.2.9"), 1), 1}) == nil {
		t.Error("a closed firewall took a flow")
	}
}

func TestKnownClientConnectsThroughASYNFlood(t *testing.T) {
	t.Parallel()
	const ceiling, forged = 100, 5000
	r := newRig(t, XDP)
	r.options.BudgetSources4, r.options.BudgetSources6 = 16, 16
	r.open()
	forger := r.forger()
	for _, f := range families {
		source := netip.PrefixFrom(f.stranger, min(f.stranger.BitLen(), 64))
		r.must(r.outside.AddAddrs("eth0", single(f.stranger)))
		var err error
		r.asService([]int{unix.CAP_NET_ADMIN}, func() {
			err = errors.Join(r.fw.SetBudgets(Budgets{SYNs: 1, SYNCeiling: ceiling}), r.fw.AddKnown(Entry{Prefix: source, Expires: time.Now().Add(time.Hour)}))
		})
		r.must(err)
		// A rewrite must not forget the client.
		r.must(r.host.Do(func() error { return r.fw.active[0].backend.Sync(r.fw.stateOf(r.fw.active[0])) }))
		to := netip.AddrPortFrom(f.host.Addr(), guardedPort)
		var listener net.Listener
		r.must(r.host.Do(func() (err error) {
			listener, err = net.Listen("tcp", to.String())
			return err
		}))
		defer listener.Close()

		before, from := r.status().DroppedSYNs, f.abuser.AsSlice()
		for n := range forged {
			from[2], from[3] = 128+byte(n>>8), byte(n)
			forgery, _ := netip.AddrFromSlice(from)
			r.must(forger.Send(nettest.SYN(netip.AddrPortFrom(forgery, 1000), to)))
		}
		dropped := r.status().DroppedSYNs
		if dropped-before < forged/2 {
			t.Errorf("only %d forged SYNs were dropped", dropped-before)
		}
		for range 10 {
			conn, err := r.outside.Dialer(f.stranger)(r.Context(), "tcp", to.String())
			r.must(err)
			conn.Close()
		}
		if lost := r.status().DroppedSYNs - dropped; lost > 0 {
			t.Errorf("%d of the known client's SYNs were dropped", lost)
		}
	}
}

func TestObserve(t *testing.T) {
	eachLayer(t, func(r *rig) {
		observe := func(on bool) { r.must(r.host.Do(func() error { return r.fw.SetObserve(on) })) }
		r.options.Observe = true
		r.open(abusers.forever()...)
		r.ban(strangers.forever())
		r.allow(strangers.forever())
		r.expect(passed, abusers)
		r.expectNoRepair()
		if s := r.status(); len(r.held()) != 4 || s.DroppedPackets != 0 || (s.WouldDrop == 4) != (r.layer() == XDP) {
			r.Errorf("status = %+v, with bans %v", s, r.held())
		}
		observe(false)
		r.expect(dropped, abusers)
		r.expect(passed, strangers)
		observe(true)
		r.expectNoRepair()
		r.fw.active[0].fault = errors.New("damage")
		r.upkeep()
		r.expect(passed, abusers)
	})
}

func TestBudgetCallsNeverWaitForBans(t *testing.T) {
	eachLayer(t, func(r *rig) {
		r.open()
		r.fw.mu.Lock()
		defer r.fw.mu.Unlock()
		flow := Flow{netip.AddrPortFrom(addr("192.0.2.9"), 1), guardedPort}
		r.must(errors.Join(r.fw.SetBudgets(Budgets{SYNs: 1}), r.fw.AddKnown(abusers.forever()[0]), r.fw.AddFlow(flow), r.fw.RemoveFlow(flow)))
		if r.fw.SetBudgets(Budgets{SYNs: -1}) == nil || r.fw.AddKnown(Entry{}) == nil {
			r.Error("bad input was accepted")
		}
	})
}

func TestXDPWaitsForAnInterface(t *testing.T) {
	t.Parallel()
	for _, layers := range [][]Layer{nil, {XDP}} {
		r := newRig(t, layers...)
		r.exec("ip", "link", "delete", "eth0")
		r.open(abusers.forever()...)
		r.ban(strangers.forever())
		if s := r.fw.Status()[0]; s.Active || s.Healthy || !strings.Contains(s.Detail, "waiting for an interface") {
			t.Errorf("status = %+v", s)
		}
		r.run()
		r.connect()
		r.await("XDP to attach", func() bool { return r.fw.Status()[0].Healthy })
		r.expect(dropped, slices.Concat(abusers, strangers))
		r.await("XDP to count", func() bool { return r.fw.Status()[0].DroppedPackets == 8 })
	}
}
