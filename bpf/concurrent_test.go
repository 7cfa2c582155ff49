package bpf

import (
	"errors"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cilium/ebpf"
)

// raceWith runs frames from each source while write is called over and over,
// and returns how many of them were passed and dropped.
func raceWith(t *testing.T, f *Filter, write func() error, sources ...netip.Prefix) (passed, dropped uint64) {
	t.Helper()
	const runs, framesPerRun = 10, 100_000
	before, err := f.Counters()
	must(t, err)
	var stop atomic.Bool
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop.Store(true)
	writer.Go(func() {
		for !stop.Load() {
			if err := write(); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for range runs {
		for _, source := range sources {
			_, err := f.Program().Run(&ebpf.RunOptions{Data: frameFrom(source.Addr(), tcp(guardedPort)), Repeat: framesPerRun})
			must(t, err)
		}
	}
	after, err := f.Counters()
	must(t, err)
	return after.Passed - before.Passed, after.Dropped - before.Dropped
}

func TestStandingBansNeverLapse(t *testing.T) {
	for _, family := range []int{familyV4, familyV6} {
		f := newFilter(t, 100)
		hosts := crowd(f, family, 20)
		slots := bucketWords / f.tableFor(hosts[0]).slotWords
		for _, p := range hosts[:slots+1] {
			must(t, f.Put(maps.All(until(forever, p))))
		}
		flagged, spilled, wide := hosts[slots-1], hosts[slots], prefix("2001:db9::/48")
		standing := until(forever, flagged, spilled, wide)
		must(t, f.Put(maps.All(standing)))

		passed, dropped := raceWith(t, f, func() error {
			f.CoverHost([]uint16{keptOpenPort})
			f.CoverPorts([]uint16{guardedPort})
			return errors.Join(
				f.Put(maps.All(until(forever, hosts...))),
				f.put(flagged, never-1, readClock()), f.put(spilled, never-1, readClock()), f.put(wide, never-1, readClock()),
				f.put(prefix("2001:db9::/56"), longPast, readClock()),
				f.Replace(maps.All(standing)), f.Check(),
			)
		}, flagged, spilled, wide)
		if passed != 0 || dropped == 0 {
			t.Errorf("family %d: %d frames passed, %d dropped", family, passed, dropped)
		}
	}
}

// One slot goes back and forth between an expired ban and someone else's running one.
func TestReusedSlotNeverDropsTheInnocent(t *testing.T) {
	for _, family := range []int{familyV4, familyV6} {
		f := newFilter(t, 100)
		hosts := crowd(f, family, 2)
		innocent, guilty, now := hosts[0], hosts[1], readClock()
		passed, dropped := raceWith(t, f, func() error {
			return errors.Join(f.put(innocent, longPast, now), f.put(guilty, never, now), f.put(guilty, longPast, now))
		}, innocent)
		if dropped != 0 || passed == 0 {
			t.Errorf("family %d: %d frames passed, %d dropped", family, passed, dropped)
		}
	}
}

// The race above is rarely lost. This freezes the state that a torn read would see.
func TestTornSlotMatchesNoOne(t *testing.T) {
	f := newFilter(t, 100)
	hosts := crowd(f, familyV6, 2)
	must(t, f.Put(maps.All(until(forever, hosts[0]))))
	f.hosts6.memory.store(0, f.hosts6.placeOf(hosts[1]).host)
	expectDropped(t, f, false, hosts[0].Addr().String(), hosts[1].Addr().String())
}
