package bpf

import (
	"errors"
	"maps"
	"net/netip"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"

	"github.com/hv-edge/hv-edge/bpf/bpftest"
)

var (
	usualRates = Rates{Datagrams: 128, ProvenDatagrams: 20_000, SYNs: 50, SYNCeiling: 10_000}
	// fourSlots is the smallest table.
	fourSlots = Sizes{Strangers4: 2, Strangers6: 2}
)

// senderPort is the source port of every test frame.
const senderPort = 40000

// newBudgeted returns a filter whose meters' clock stands at 0.
func newBudgeted(tb testing.TB, rates Rates, sizes Sizes) *Filter {
	tb.Helper()
	f := loadWith(tb, Options{Sizes: sizes})
	must(tb, errors.Join(f.Budgets().SetRates(rates), f.Budgets().SetPorts([]uint16{guardedPort})))
	setClock(f, 0)
	return f
}

// setClock lasts until the limits are next written.
func setClock(f *Filter, millis int) {
	// The meters' 24 bits of seconds wrap two seconds in.
	const epoch = (1<<24 - 2) * 1000
	f.budgets.limits.store(int(unsafe.Offsetof(filterLimits{}.StoppedClock)/wordBytes), uint64(epoch+millis))
}

func passes(tb testing.TB, f *Filter, frame []byte, sent int) (passed int) {
	tb.Helper()
	for range sent {
		if !drops(tb, f, frame) {
			passed++
		}
	}
	return passed
}

func expectPasses(t *testing.T, f *Filter, what string, frame []byte, sent, want int) {
	t.Helper()
	if got := passes(t, f, frame, sent); got != want {
		t.Errorf("%s: %d of %d passed, want %d", what, got, sent, want)
	}
}

func eachFamily(t *testing.T, test func(t *testing.T, source func(n uint32) netip.Prefix)) {
	for family, name := range []string{familyV4: "IPv4", familyV6: "IPv6"} {
		t.Run(name, func(t *testing.T) { test(t, func(n uint32) netip.Prefix { return host(family, n) }) })
	}
}

func datagramFrom(p netip.Prefix) []byte {
	return frameFrom(p.Addr(), transport(protoUDP, guardedPort, 32))
}
func synFrom(p netip.Prefix) []byte { return frameFrom(p.Addr(), syn(guardedPort)) }

// sources is a range of the numbers that host takes.
type sources struct{ first, count uint32 }

// flood sends copies of a frame from random sources, and returns how many passed.
func flood(tb testing.TB, f *Filter, from sources, frame []byte, count int) int {
	tb.Helper()
	before, err := f.Counters()
	must(tb, err)
	_, _, err = bpftest.Flood{Restores: true, Frame: frame, First: from.first, Count: from.count, Frames: count}.Run(f.Program(), true)
	must(tb, err)
	after, err := f.Counters()
	must(tb, err)
	return int(after.Passed - before.Passed)
}

func TestTheWindowSlides(t *testing.T) {
	eachFamily(t, func(t *testing.T, source func(uint32) netip.Prefix) {
		f := newBudgeted(t, usualRates, Sizes{})
		for _, step := range []struct{ at, sent, passed int }{{900, 130, 128}, {1000, 10, 0}, {1500, 100, 64}, {3000, 130, 128}} {
			setClock(f, step.at)
			expectPasses(t, f, time.Duration(step.at*1e6).String(), datagramFrom(source(1)), step.sent, step.passed)
		}
		setClock(f, 2999)
		expectPasses(t, f, "on a CPU whose clock lags", datagramFrom(source(1)), 1, 0)
		if got, err := f.Counters(); err != nil || got != (Counters{Passed: 320, DroppedDatagrams: 51}) {
			t.Errorf("counters = %+v, %v", got, err)
		}
	})
}

func TestWhoSharesABudget(t *testing.T) {
	f := newBudgeted(t, Rates{Datagrams: 5, SYNs: 3}, Sizes{})
	f.CoverHost(nil)
	must(t, f.SetAllowed(maps.All(until(forever, prefix("2001:db8::3/128")))))
	expectPasses(t, f, "datagrams", ip6(addr("2001:db8::1"), udp(guardedPort)), 9, 5)
	expectPasses(t, f, "SYNs", ip6(addr("2001:db8::1"), syn(guardedPort)), 9, 3)
	expectPasses(t, f, "the same /64", ip6(addr("2001:db8::2"), udp(guardedPort)), 9, 0)
	expectPasses(t, f, "allowed datagrams", ip6(addr("2001:db8::3"), udp(guardedPort)), 9, 9)
	expectPasses(t, f, "allowed SYNs", ip6(addr("2001:db8::3"), syn(guardedPort)), 9, 9)
	expectPasses(t, f, "the next /64", ip6(addr("2001:db8:0:1::1"), udp(guardedPort)), 9, 5)
	expectPasses(t, f, "another port", ip6(addr("2001:db8::1"), udp(otherPort)), 9, 9)
	expectPasses(t, f, "established TCP", ip6(addr("2001:db8::1"), tcp(guardedPort).flagged(flagACK)), 9, 9)
	expectPasses(t, f, "the zero address", ip4(addr("0.0.0.0"), 0, 0, udp(guardedPort)), 9, 5)
	must(t, f.Budgets().SetRates(Rates{SYNs: 3}))
	setClock(f, 0)
	expectPasses(t, f, "with the budget off", ip6(addr("2001:db8::1"), udp(guardedPort)), 9, 9)
}

func TestFullTableOfStrangers(t *testing.T) {
	eachFamily(t, func(t *testing.T, source func(uint32) netip.Prefix) {
		rates := Rates{Datagrams: 5, SYNs: 2, SYNCeiling: 11}
		f := newBudgeted(t, rates, fourSlots)
		for n := range uint32(4) {
			expectPasses(t, f, "a first datagram", datagramFrom(source(n+1)), 1, 1)
			expectPasses(t, f, "first SYNs", synFrom(source(n+1)), 9, 2)
		}
		expectPasses(t, f, "a newcomer's SYNs", synFrom(source(5)), 9, 3)
		expectPasses(t, f, "a newcomer", datagramFrom(source(5)), 9, 0)
		expectPasses(t, f, "an old hand", datagramFrom(source(1)), 9, 4)
		rates.FailOpen = true
		must(t, f.Budgets().SetRates(rates))
		setClock(f, 0)
		expectPasses(t, f, "failing open", datagramFrom(source(5)), 9, 9)
		rates.FailOpen = false
		must(t, f.Budgets().SetRates(rates))
		setClock(f, 10_000)
		expectPasses(t, f, "after 10 s", datagramFrom(source(5)), 9, 0)
		setClock(f, 11_000)
		expectPasses(t, f, "after 11 s", datagramFrom(source(5)), 9, 5)
	})
}

func TestTableHoldsItsStatedSize(t *testing.T) {
	const size = 1 << 16
	f := newBudgeted(t, usualRates, Sizes{})
	if passed := flood(t, f, sources{0, bpftest.Sources}, datagramFrom(host(familyV4, 0)), size); passed < size-size/1000 {
		t.Errorf("only %d of %d strangers found room", passed, size)
	}
}

func TestMillionForgedSources(t *testing.T) {
	eachFamily(t, func(t *testing.T, source func(uint32) netip.Prefix) {
		const forged = 1_000_000
		f := newBudgeted(t, usualRates, Sizes{})
		client := source(1)
		must(t, errors.Join(f.Budgets().AddKnown(client, forever), f.Budgets().AddFlow(netip.AddrPortFrom(client.Addr(), senderPort), guardedPort)))
		newFlow := udp(guardedPort)
		newFlow.bytes[1]++

		memory := lockedMemory(t, f)
		forgers := sources{2, bpftest.Sources - 2}
		if passed := flood(t, f, forgers, datagramFrom(client), forged); passed < 1<<14 || passed > 1<<17+1000 {
			t.Errorf("%d forged datagrams passed", passed)
		}
		if passed := flood(t, f, forgers, synFrom(client), forged); passed != usualRates.SYNCeiling {
			t.Errorf("%d forged SYNs passed", passed)
		}
		if after := lockedMemory(t, f); after != memory {
			t.Errorf("the maps went from %d to %d bytes", memory, after)
		}
		expectPasses(t, f, "the known client's SYNs", synFrom(client), 500, 500)
		expectPasses(t, f, "its new flow", frameFrom(client.Addr(), newFlow), 500, usualRates.Datagrams)
		expectPasses(t, f, "its open flow, with its name's budget spent", datagramFrom(client), 500, 500)

		own := sources{1, 1}
		if passed := flood(t, f, own, datagramFrom(client), 30_000); passed != usualRates.ProvenDatagrams-500 {
			t.Errorf("%d more of the flow's datagrams passed", passed)
		}
		if passed := flood(t, f, own, synFrom(client), 30_000); passed != usualRates.SYNCeiling-500 {
			t.Errorf("%d more known SYNs passed", passed)
		}
	})
}

func lockedMemory(t *testing.T, f *Filter) (total uint64) {
	o := f.objects
	for _, m := range []*ebpf.Map{o.Known, o.Flows, o.Datagrams4, o.Datagrams6, o.Syns4, o.Syns6} {
		info, err := m.Info()
		must(t, err)
		size, _ := info.Memlock()
		total += size
	}
	return total
}

func TestFirstFragmentPaysForAll(t *testing.T) {
	f := newBudgeted(t, Rates{Datagrams: 100}, Sizes{})
	tenFragments := udp(guardedPort)
	be.PutUint16(tenFragments.bytes[4:], 12_800)
	expectPasses(t, f, "IPv4", ip4(addr("192.0.2.1"), moreFragments, 0, tenFragments), 50, 10)
	expectPasses(t, f, "IPv6", ip6(addr("2001:db8::1"), tenFragments.fragmentAt(0)), 50, 10)
	expectPasses(t, f, "whole, with options", ip4(addr("192.0.2.2"), 0, 4, tenFragments), 150, 100)
	expectPasses(t, f, "with no length to show", ip6(addr("2001:db9::1"), tenFragments.behindChain(9).fragmentAt(0)), 50, 2)
}

func TestKnownSourcesComeAndGo(t *testing.T) {
	eachFamily(t, func(t *testing.T, source func(uint32) netip.Prefix) {
		f := newBudgeted(t, Rates{Datagrams: 5, SYNs: 1}, Sizes{Known: 2})
		b, inAnHour := f.Budgets(), time.Now().Add(time.Hour)
		must(t, errors.Join(b.AddKnown(source(1), inAnHour), b.AddKnown(source(2), forever)))
		expectPasses(t, f, "known", datagramFrom(source(1)), 9, 5)
		must(t, errors.Join(b.AddKnown(source(1), forever), b.AddKnown(source(3), inAnHour)))
		expectPasses(t, f, "after a refresh", datagramFrom(source(1)), 9, 0)
		expectPasses(t, f, "refreshed", synFrom(source(1)), 9, 9)
		expectPasses(t, f, "stalest", synFrom(source(2)), 9, 1)
		expectPasses(t, f, "newest", synFrom(source(3)), 9, 9)

		must(t, b.AddKnown(source(1), time.Now().Add(-time.Second)))
		expectPasses(t, f, "removed", synFrom(source(1)), 9, 1)
		key, err := sourceKeyOf(source(3))
		must(t, errors.Join(err, b.writeKnown(&knownSource{key, longPast})))
		expectPasses(t, f, "expired", synFrom(source(3)), 9, 1)
	})
}

func TestFlowsAreCounted(t *testing.T) {
	f := newBudgeted(t, Rates{Datagrams: 1}, Sizes{Flows: 1})
	b, remote := f.Budgets(), netip.AddrPortFrom(addr("::ffff:192.0.2.1"), senderPort)
	frame := ip4(addr("192.0.2.1"), 0, 0, udp(guardedPort))
	must(t, errors.Join(b.AddFlow(remote, guardedPort), b.AddFlow(remote, guardedPort)))
	if err := b.AddFlow(remote, otherPort); !errors.Is(err, ErrFull) {
		t.Errorf("one flow too many: %v", err)
	}
	must(t, errors.Join(b.RemoveFlow(remote, guardedPort), b.RemoveFlow(remote, otherPort)))
	expectPasses(t, f, "one user left", frame, 9, 9)
	must(t, b.RemoveFlow(remote, guardedPort))
	expectPasses(t, f, "none left", frame, 9, 1)
}

func TestObservingCountsAndPasses(t *testing.T) {
	f := newBudgeted(t, Rates{Datagrams: 2, SYNs: 3}, Sizes{})
	banned, eager := host(familyV4, 1), host(familyV6, 1)
	must(t, errors.Join(f.Put(maps.All(until(forever, banned))), f.Budgets().SetObserve(true)))
	setClock(f, 0)
	frames := [][]byte{synFrom(banned), datagramFrom(eager), synFrom(eager)}
	for _, frame := range frames {
		expectPasses(t, f, "observing", frame, 10, 10)
	}
	must(t, f.Budgets().SetObserve(false))
	setClock(f, 0)
	for _, frame := range frames {
		expectPasses(t, f, "enforcing", frame, 1, 0)
	}
	want := Counters{Passed: 30, WouldDrop: 25, Dropped: 1, DroppedBytes: uint64(len(frames[0])), DroppedDatagrams: 1, DroppedSYNs: 1}
	if got, err := f.Counters(); err != nil || got != want {
		t.Errorf("counters = %+v, %v", got, err)
	}
}

func TestCPUsShareOneMeter(t *testing.T) {
	const budget, senders = 200_000, 4
	f := newBudgeted(t, Rates{Datagrams: budget}, Sizes{})
	frame := datagramFrom(host(familyV4, 1))
	drops(t, f, frame)
	var running sync.WaitGroup
	for range senders {
		running.Go(func() {
			if _, _, err := f.Program().Benchmark(frame, budget, nil); err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	if got, err := f.Counters(); err != nil || got.Passed < budget || got.Passed >= budget+senders {
		t.Errorf("counters = %+v, %v", got, err)
	}
}

func TestBudgetMapsAreRepaired(t *testing.T) {
	client, intruder := host(familyV6, 1), host(familyV6, 2)
	remote := netip.AddrPortFrom(client.Addr(), senderPort)
	clientKey, _ := sourceKeyOf(client)
	intruderKey, _ := sourceKeyOf(intruder)
	for name, damage := range map[string]func(o filterObjects) error{
		"limits": func(o filterObjects) error { return o.Limits.Put(uint32(0), &filterLimits{Observe: 1}) },
		"flows":  func(o filterObjects) error { return o.Flows.Delete(flowKeyOf(remote, guardedPort)) },
		"known": func(o filterObjects) error {
			return errors.Join(o.Known.Delete(clientKey), o.Known.Put(intruderKey, filterKnownValue{Expiry: uint64(never)}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newBudgeted(t, Rates{Datagrams: 1, SYNs: 1}, Sizes{Known: 1})
			b := f.Budgets()
			must(t, errors.Join(b.AddKnown(client, forever), b.AddFlow(remote, guardedPort), b.Check(), damage(f.objects)))
			if b.Check() == nil {
				t.Error("Check saw nothing")
			}
			must(t, errors.Join(b.Repair(), b.Check()))
			setClock(f, 0)
			expectPasses(t, f, "the flow", datagramFrom(client), 9, 9)
			expectPasses(t, f, "the known source", synFrom(client), 9, 9)
			expectPasses(t, f, "a stranger", synFrom(intruder), 9, 1)
		})
	}
}

func TestBadBudgetsAreRefused(t *testing.T) {
	b := newFilter(t, 1).Budgets()
	_, badSize := Load(Options{Sizes: Sizes{Flows: MaxSenders + 1}})
	for i, err := range []error{
		badSize, b.SetRates(Rates{SYNs: -1}), b.SetRates(Rates{Datagrams: MaxRate + 1}), b.AddFlow(netip.AddrPort{}, 1),
		b.AddKnown(prefix("192.0.2.0/24"), forever), b.AddKnown(prefix("2001:db8::1/128"), forever), b.AddKnown(netip.Prefix{}, forever),
	} {
		if err == nil {
			t.Errorf("case %d was accepted", i)
		}
	}
}
