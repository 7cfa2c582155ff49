package guard

import (
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

type datagramFixture struct{ *Datagrams }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDatagramFixture(t *testing.T, change func(*limits.Host)) datagramFixture {
	l, host, err := limits.Profile("web")
	check(t, err)
	if change != nil {
		change(&host)
	}
	start, live := time.Now(), limits.NewLive(host, l, nil)
	return datagramFixture{NewDatagrams(New(Config{
		Limits: live, Bans: bans.NewTable(host, nil), Allow: new(bans.AllowList), Start: start,
		OnKnown: func(netip.Prefix, time.Time) {},
	}))}
}

func flow(remote string) Flow { return Flow{netip.MustParseAddrPort(remote), 443} }

func (r datagramFixture) expect(t *testing.T, remote string, ms, sent, want int) {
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

func (r datagramFixture) admit(remote string) *Slot {
	slot := new(Slot)
	r.guard.Admit(r.start, Attempt{Addr: flow(remote).Remote.Addr()}, slot)
	return slot
}

func TestTheWindowSlides(t *testing.T) {
	for _, remote := range []string{"192.0.2.1:1", "[2001:db8::1]:1"} {
		r := newDatagramFixture(t, nil)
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
	r := newDatagramFixture(t, nil)
	r.expect(t, "[2001:db8::1]:1", 0, 100, 100)
	r.expect(t, "[2001:db8::2]:2", 0, 100, 28)
	r.expect(t, "[2001:db8:0:1::1]:1", 0, 100, 100)
}

func TestAFullTable(t *testing.T) {
	for name, passed := range map[string]int{"fails closed": 0, "fails open": 200} {
		t.Run(name, func(t *testing.T) {
			r := newDatagramFixture(t, func(h *limits.Host) { h.DatagramSources4, h.DatagramsFailOpen = 1, passed > 0 })
			known := r.admit("198.51.100.1:1")
			for range 3 {
				r.guard.Served(r.start, known, true)
			}
			r.expect(t, "192.0.2.1:1", 0, 1, 1)
			r.expect(t, "192.0.2.2:1", 0, 200, passed)
			r.expect(t, "192.0.2.1:1", 0, 200, 127)
			r.expect(t, "198.51.100.1:1", 0, 200, 128)
			r.expect(t, "[2001:db8::1]:1", 0, 200, 128)

			r.Sweep(r.start.Add(forgetSenderAfter))
			r.expect(t, "192.0.2.2:1", 10_000, 200, passed)
			r.Sweep(r.start.Add(forgetSenderAfter + time.Second))
			r.expect(t, "192.0.2.2:1", 11_000, 200, 128)
		})
	}
}

func TestAProvenFlowHasItsOwnBudgetUntilItsLastConnectionEnds(t *testing.T) {
	const open, forged = "192.0.2.1:1", "192.0.2.1:2"
	r := newDatagramFixture(t, func(h *limits.Host) { h.ProvenDatagrams = 1000 })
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
	r := newDatagramFixture(t, nil)
	r.guard.Report(r.start, r.admit("192.0.2.1:1").Offence("test", BanNow, ""))
	r.expect(t, "192.0.2.1:1", 0, 1, 0)
	r.guard.SetMode(Attack)
	r.expect(t, "192.0.2.2:1", 0, 200, 32)
	r.guard.SetMode(Observe)
	r.expect(t, "192.0.2.1:1", 0, 200, 200)
	r.expect(t, "192.0.2.2:1", 0, 200, 200)
}
