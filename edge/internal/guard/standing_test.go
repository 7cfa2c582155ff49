package guard

import (
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func TestStandingCostsTimeOrWork(t *testing.T) {
	l, host, _ := limits.Profile("web")
	start := time.Now()
	open := func() *Guard {
		return New(Config{Limits: limits.NewLive(host, l, nil), Bans: bans.NewTable(host, nil), Allow: new(bans.AllowList), Start: start, OnKnown: func(netip.Prefix, time.Time) {}})
	}
	g, now := open(), start
	visit := func(addr string, requests int) *Slot {
		s := new(Slot)
		g.Admit(now, Attempt{Addr: netip.MustParseAddr(addr)}, s)
		for range requests {
			g.Served(now, s, true)
		}
		return s
	}
	expect := func(who string, s *Slot, passFor netip.Addr, want fair.Class) {
		t.Helper()
		if _, got := g.Standing(now, s, passFor); got != want {
			t.Errorf("%s has class %d", who, got)
		}
	}
	reader, heavy := visit("192.0.2.1", 1), visit("192.0.2.2", 3)
	now = now.Add(10 * time.Second)
	early := visit("192.0.2.3", 3)
	g.SetPressure(now.Add(3*time.Second), true)
	now = now.Add(time.Minute)
	late, paying, none := visit("192.0.2.4", 100), visit("192.0.2.5", 0), netip.Addr{}
	now = now.Add(time.Minute)
	g.Paid(now, paying)
	for range 1000 {
		g.Charge(now, heavy.Source(), time.Millisecond)
	}
	expect("one who came 10 s before", reader, none, fair.Established)
	expect("one who paid", paying, none, fair.Established)
	expect("one who came with the crowd", early, none, fair.Stranger)
	expect("one who came later", late, none, fair.Stranger)
	expect("a heavy user", heavy, none, fair.Stranger)

	solver := netip.MustParseAddr("198.51.100.1")
	if key, class := g.Standing(now, late, solver); class != fair.Established || key[2] != g.Source(solver) {
		t.Errorf("a pass gives %v, %d", key, class)
	}
	g.Charge(now, g.Source(solver), heavyUse)
	expect("one whose pass is used up", early, solver, fair.Stranger)

	memories := g.Remember(now)
	g = open()
	g.Recall(now, memories)
	expect("after a restart, one who came before", visit("192.0.2.1", 0), none, fair.Established)
}
