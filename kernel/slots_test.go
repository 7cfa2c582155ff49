package kernel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/kernel/nettest"
)

// slotRig has a server that greets each client: on the host, or in a container behind it.
type slotRig struct {
	*rig
	family
	accepted atomic.Int64
}

func slotsOf(connections, subnetConnections, attempts int) Slots {
	s := Service{Name: "ssh", Ports: []uint16{sshPort}}
	for _, f := range families {
		s.Networks = append(s.Networks, Network{
			Prefix: f.everyone, Window: time.Hour,
			Source: Allowance{Bits: f.abuser.BitLen(), Connections: connections, Attempts: attempts},
			Subnet: Allowance{Bits: f.subnet.Bits(), Connections: subnetConnections, Attempts: 1000},
		})
	}
	return Slots{Services: []Service{s}}
}

func eachPlace(t *testing.T, slots Slots, test func(*slotRig)) {
	t.Parallel()
	for _, f := range families {
		for _, place := range []string{"host", "container"} {
			t.Run(fmt.Sprintf("%s %d", place, f.abuser.BitLen()), func(t *testing.T) {
				t.Parallel()
				r := &slotRig{rig: newRig(t, Nftables), family: f}
				r.options.Slots = slots
				r.must(r.outside.AddAddrs("eth0", single(f.abuser), single(f.neighbour), single(f.stranger)))
				if place == "host" {
					r.serve(r.rig.host, sshPort)
				} else {
					r.serve(r.container(), otherPort)
				}
				r.open()
				r.must(r.fw.SetSlots(slots))
				test(r)
			})
		}
	}
}

func (r *slotRig) container() *nettest.Namespace {
	guest, version := nettest.TempNamespace(r), map[bool]string{true: "ip", false: "ip6"}[r.abuser.Is4()]
	r.must(nettest.Join(
		nettest.End{Namespace: r.rig.host, Name: "veth0", Addrs: []netip.Prefix{r.router}},
		nettest.End{Namespace: guest, Name: "eth0", Addrs: []netip.Prefix{r.guest}}))
	r.must(errors.Join(guest.AddRoute(r.everyone, r.router.Addr()), r.rig.host.Sysctl("ipv4/ip_forward", "1"), r.rig.host.Sysctl("ipv6/conf/all/forwarding", "1")))
	r.exec("nft", fmt.Sprintf("add table %s nat { chain in { type nat hook prerouting priority dstnat; iif eth0 tcp dport %d dnat to %v; }; }",
		version, sshPort, netip.AddrPortFrom(r.guest.Addr(), otherPort)))
	return guest
}

func (r *slotRig) serve(at *nettest.Namespace, port int) {
	var l net.Listener
	r.must(at.Do(func() (err error) { l, err = net.Listen("tcp", fmt.Sprint(":", port)); return err }))
	r.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			r.accepted.Add(1)
			go func() { _, _ = conn.Write([]byte{'+'}); _, _ = io.Copy(io.Discard, conn); conn.Close() }()
		}
	}()
}

// greeted returns nil if the connection is reset.
func (r *slotRig) greeted(from netip.Addr) net.Conn {
	r.Helper()
	conn, err := r.outside.Dialer(from)(r.Context(), "tcp", netip.AddrPortFrom(r.family.host.Addr(), sshPort).String())
	if err == nil {
		r.Cleanup(func() { conn.Close() })
		r.must(conn.SetDeadline(time.Now().Add(patience)))
		_, err = conn.Read(make([]byte, 1))
	}
	if errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	r.must(err)
	return conn
}

// expect connects once for each sign: + must be served, and - reset before the server sees it.
func (r *slotRig) expect(from netip.Addr, signs string) (conns []net.Conn) {
	r.Helper()
	before := r.accepted.Load()
	for i, sign := range signs {
		conn := r.greeted(from)
		if (conn != nil) != (sign == '+') {
			r.Fatalf("connection %d of %q from %v: served is %v", i+1, signs, from, conn != nil)
		}
		conns = append(conns, conn)
	}
	if got := int(r.accepted.Load() - before); got != strings.Count(signs, "+") {
		r.Fatalf("the server saw %d connections of %q", got, signs)
	}
	return conns
}

// hangUp returns once both ends have closed.
func (r *slotRig) hangUp(conn net.Conn) {
	r.must(conn.(*net.TCPConn).CloseWrite())
	_, err := io.Copy(io.Discard, conn)
	r.must(err)
	r.await("the last acknowledgement", func() bool { return !r.tracked()[netip.MustParseAddrPort(conn.LocalAddr().String())] })
}

// tracked says of each connection whether it was admitted.
func (r *slotRig) tracked() map[netip.AddrPort]bool {
	found := map[netip.AddrPort]bool{}
	r.must(r.rig.host.Do(func() error {
		return EachTracked(func(t Tracked) {
			if !t.Closed {
				found[t.Remote] = t.Admitted
			}
		})
	}))
	return found
}

func (r *slotRig) refusals() (next func() string) {
	var refusals *Refusals
	r.must(r.rig.host.Do(func() (err error) { refusals, err = ListenForRefusals(); return err }))
	reports := make(chan string, 1000)
	r.background(func(ctx context.Context) {
		defer refusals.Close()
		_ = refusals.Run(ctx, func(service string, why Refusal, client netip.Addr) {
			if why != Crowded {
				reports <- fmt.Sprint(service, " ", why, " ", client)
			}
		})
	})
	return func() string {
		select {
		case report := <-reports:
			return report
		case <-time.After(patience):
			return "none"
		}
	}
}

func (r *slotRig) completedBy(source netip.Addr) uint64 {
	n, err := r.fw.CompletedBy("ssh", single(source))
	r.must(err)
	return n
}

func TestCapsHoldWithoutTheDaemon(t *testing.T) {
	eachPlace(t, slotsOf(2, 3, 100), func(r *slotRig) {
		next := r.refusals()
		held := r.expect(r.abuser, "++-")
		r.expect(r.neighbour, "+-")
		r.expect(r.stranger, "++")
		r.expect(r.gateway.Addr(), "++++")
		for _, want := range []string{"ssh address-full " + r.abuser.String(), "ssh subnet-full " + r.neighbour.String()} {
			if got := next(); got != want {
				r.Errorf("reported %q, want %q", got, want)
			}
		}
		if all, err := r.fw.Completed("ssh"); all != 11 || r.completedBy(r.abuser) != 3 || err != nil {
			r.Errorf("%d connections, %d of them the abuser's: %v", all, r.completedBy(r.abuser), err)
		}
		r.expectNoRepair()

		r.must(r.fw.Close())
		r.expect(r.abuser, "-")
		r.hangUp(held[0])
		r.expect(r.abuser, "+-")
		r.open()
		r.expect(r.abuser, "-")

		r.must(r.fw.Welcome("ssh", Entry{Prefix: single(r.neighbour), Expires: time.Now().Add(time.Hour)}))
		r.expect(r.neighbour, "+-")
	})
}

func TestAttemptsAreLimitedHoweverBrief(t *testing.T) {
	eachPlace(t, slotsOf(100, 100, 3), func(r *slotRig) {
		next := r.refusals()
		for range 3 {
			r.hangUp(r.expect(r.abuser, "+")[0])
		}
		r.expect(r.abuser, "-")
		r.expect(r.neighbour, "+")

		observing := r.options.Slots
		observing.Observe = true
		r.must(r.fw.SetSlots(observing))
		r.expect(r.abuser, "+")
		for range 2 {
			if got := next(); got != "ssh rate "+r.abuser.String() {
				r.Errorf("reported %q", got)
			}
		}
		r.must(r.fw.SetSlots(slotsOf(100, 100, 5)))
		r.expect(r.abuser, "+++++-")
	})
}

func TestForgedHandshakesTakeNoSlot(t *testing.T) {
	eachPlace(t, slotsOf(2, 3, 5), func(r *slotRig) {
		// As behind a firewall, nothing answers for the victim but its own connections.
		_, err := r.outside.Output("nft", "add table inet t { chain in { type filter hook input priority 0; tcp dport < 2000 drop; }; }")
		r.must(err)
		forger, err := nettest.NewForger(nettest.End{Namespace: r.outside, Name: "eth0"}, nettest.End{Namespace: r.rig.host, Name: "eth0"})
		r.must(err)
		defer forger.Close()
		for port := range uint16(200) {
			from, to := netip.AddrPortFrom(r.abuser, 1024+port), netip.AddrPortFrom(r.family.host.Addr(), sshPort)
			r.must(forger.Send(nettest.SYN(from, to), nettest.ACK(from, to)))
		}
		r.await("the forged SYNs", func() bool { return len(r.tracked()) > 100 })
		if n := r.completedBy(r.abuser); n != 0 {
			r.Fatalf("%d forged handshakes count as completed", n)
		}
		held := r.expect(r.abuser, "++")
		r.expect(r.neighbour, "+")

		r.hangUp(held[0])
		r.must(errors.Join(r.fw.Recount("ssh", single(r.abuser), false), r.fw.Recount("ssh", r.subnet, true)))
		r.expect(r.abuser, "+")
	})
}

func TestSlotsSurviveTheHostsOwnTools(t *testing.T) {
	slots := slotsOf(1, 100, 100)
	office := slotsOf(3, 100, 100).Services[0].Networks
	office[0].Prefix, office[1].Prefix = strangers[0], strangers[1]
	slots.Services[0].Networks = append(office, slots.Services[0].Networks...)
	eachPlace(t, slots, func(r *slotRig) {
		r.expect(r.stranger, "+++-")
		saved := filepath.Join(r.TempDir(), "ruleset")
		r.must(os.WriteFile(saved, []byte("flush ruleset\n"+r.exec("nft", "list", "ruleset")), 0o600))
		r.exec("nft", "-f", saved)
		r.upkeep()
		r.must(r.fw.SetSlots(slots))
		r.expect(r.abuser, "+-")

		r.exec("nft", "delete", "table", "inet", "hv_edge")
		r.upkeep()
		r.expect(r.neighbour, "+-")
	})
}

func TestClosingsReportBriefConnections(t *testing.T) {
	t.Parallel()
	r := &slotRig{rig: newRig(t, Nftables), family: families[0]}
	r.serve(r.rig.host, sshPort)
	var closings *Closings
	r.must(r.rig.host.Do(func() (err error) { closings, err = ListenForClosings(); return err }))
	defer closings.Close()
	conn := r.greeted(r.gateway.Addr())
	conn.Close()
	var got Socket
	r.await("the report", func() bool {
		r.must(closings.Drain(func(s Socket) { got = s }))
		return got.Remote.IsValid()
	})
	if got.Remote.String() != conn.LocalAddr().String() || got.Local.Port() != sshPort || got.Info.RTT == 0 {
		t.Errorf("got %+v", got)
	}
}
