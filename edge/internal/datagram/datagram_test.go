package datagram

import (
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/ipv4"

	"github.com/hv-edge/hv-edge/edge/internal/allow"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

type rig struct{ *Guard }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t *testing.T, change func(*limits.Host)) rig {
	l, host, err := limits.Profile("web")
	check(t, err)
	if change != nil {
		change(&host)
	}
	start, live := time.Now(), limits.NewLive(host, l, nil)
	return rig{New(start, live, guard.New(guard.Config{
		Limits: live, Bans: bans.NewTable(host, nil), Allow: new(allow.List), Start: start,
		OnKnown: func(netip.Prefix, time.Time) {}, OnBan: func(bans.Ban) {},
	}))}
}

func flow(remote string) Flow { return Flow{netip.MustParseAddrPort(remote), 443} }

func (r rig) expect(t *testing.T, remote string, ms, sent, want int) {
	t.Helper()
	passed := 0
	for range sent {
		if r.Pass(r.start.Add(time.Duration(ms)*time.Millisecond), flow(remote)) {
			passed++
		}
	}
	if passed != want {
		t.Errorf("%d of %d from %s passed at %d ms, want %d", passed, sent, remote, ms, want)
	}
}

func (r rig) admit(remote string) *guard.Slot {
	slot := new(guard.Slot)
	r.guard.Admit(r.start, flow(remote).Remote.Addr(), slot)
	return slot
}

func TestTheWindowSlides(t *testing.T) {
	for _, remote := range []string{"192.0.2.1:1", "[2001:db8::1]:1"} {
		r := newRig(t, nil)
		r.expect(t, remote, 900, 130, 128)
		r.expect(t, remote, 1000, 10, 0)
		r.expect(t, remote, 1500, 100, 64)
		r.expect(t, remote, 3000, 130, 128)
		if u := r.guard.Usage(); u.Sources != 0 || u.Bans != 0 || r.Usage().Dropped != 50 {
			t.Errorf("%+v, %+v", u, r.Usage())
		}
	}
}

func TestPortsAndAddressesOfOneSourceShareABudget(t *testing.T) {
	r := newRig(t, nil)
	r.expect(t, "[2001:db8::1]:1", 0, 100, 100)
	r.expect(t, "[2001:db8::2]:2", 0, 100, 28)
	r.expect(t, "[2001:db8:0:1::1]:1", 0, 100, 100)
}

func TestAFullTable(t *testing.T) {
	for name, passed := range map[string]int{"fails closed": 0, "fails open": 200} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(h *limits.Host) { h.DatagramSources4, h.DatagramsFailOpen = 1, passed > 0 })
			known := r.admit("198.51.100.1:1")
			for range 3 {
				r.guard.Served(r.start, known, true)
			}
			r.expect(t, "192.0.2.1:1", 0, 1, 1)
			r.expect(t, "192.0.2.2:1", 0, 200, passed)
			r.expect(t, "192.0.2.1:1", 0, 200, 127)
			r.expect(t, "198.51.100.1:1", 0, 200, 128)
			r.expect(t, "[2001:db8::1]:1", 0, 200, 128)

			r.Sweep(r.start.Add(idleAfter))
			r.expect(t, "192.0.2.2:1", 10_000, 200, passed)
			r.Sweep(r.start.Add(idleAfter + time.Second))
			r.expect(t, "192.0.2.2:1", 11_000, 200, 128)
		})
	}
}

func TestAProvenFlowHasItsOwnBudgetUntilItsLastConnectionEnds(t *testing.T) {
	const open, forged = "192.0.2.1:1", "192.0.2.1:2"
	r := newRig(t, func(h *limits.Host) { h.ProvenDatagrams = 1000 })
	if !r.Prove(flow(open)) || r.Prove(flow(open)) || r.Forget(flow(open)) {
		t.Error("a flow that two connections share began or ended twice")
	}
	r.expect(t, forged, 0, 5000, 128)
	r.expect(t, open, 0, 5000, 1000)
	if !r.Forget(flow(open)) {
		t.Error("the flow outlived its connections")
	}
	r.expect(t, open, 5000, 5000, 128)
}

func TestBansAndModes(t *testing.T) {
	r := newRig(t, nil)
	r.guard.Condemn(r.start, r.admit("192.0.2.1:1"), "test")
	r.expect(t, "192.0.2.1:1", 0, 1, 0)
	r.guard.SetMode(guard.Attack)
	r.expect(t, "192.0.2.2:1", 0, 200, 32)
	r.guard.SetMode(guard.Observe)
	r.expect(t, "192.0.2.1:1", 0, 200, 200)
	r.expect(t, "192.0.2.2:1", 0, 200, 200)
}

func TestABatchKeepsOnlyWhatPassed(t *testing.T) {
	r := newRig(t, func(h *limits.Host) { h.Datagrams = 1 })
	udp, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	defer udp.Close()
	for _, from := range []string{"127.0.1.1", "127.0.1.1", "127.0.1.22", "127.0.1.22", "127.0.1.133"} {
		sender, err := net.DialUDP("udp4", &net.UDPAddr{IP: net.ParseIP(from)}, udp.LocalAddr().(*net.UDPAddr))
		check(t, err)
		defer sender.Close()
		_, err = sender.Write([]byte(from))
		check(t, err)
	}
	check(t, udp.SetReadDeadline(time.Now().Add(10*time.Second)))
	conn, batch := r.Wrap(udp), make([]ipv4.Message, 8)
	for i := range batch {
		batch[i].Buffers = [][]byte{make([]byte, 100)}
	}
	var got []string
	for len(got) < 3 {
		n, err := conn.ReadBatch(batch, 0)
		check(t, err)
		for _, m := range batch[:n] {
			got = append(got, conn.Flow(m.Addr).Remote.Addr().String()+" "+string(m.Buffers[0][:m.N]))
		}
	}
	if want := []string{"127.0.1.1 127.0.1.1", "127.0.1.22 127.0.1.22", "127.0.1.133 127.0.1.133"}; !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
}
