package bpf

import (
	"errors"
	"maps"
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/bpf/bpftest"
)

func TestALaterMillionIsInTheFlatTable(t *testing.T) {
	const million = 1_000_000
	f := loadWith(t, Options{Capacity: 300_000, Overflow: million, Spare4: million})
	must(t, errors.Join(f.Put(hosts(familyV4, million)), f.Check()))
	if spilled := len(f.spill.entries); spilled > million/50 {
		t.Errorf("%d bans are in the trie", spilled)
	}
	if held := len(readBans(t, f)); held != million {
		t.Errorf("read back %d bans", held)
	}
}

func TestNoFramePassesWhileTheTableGrows(t *testing.T) {
	const standing, total = 64, 1 << 16
	f := loadWith(t, Options{Capacity: 1, Overflow: 2 * total, Spare4: total})
	crowded := crowd(f, familyV4, 20)
	must(t, errors.Join(f.Put(maps.All(until(forever, crowded...))), f.Put(hosts(familyV4, standing))))
	written := make(chan error)
	go func() { written <- f.Put(hosts(familyV4, total)) }()
	flood := bpftest.Flood{Frame: frameFrom(host(familyV4, 0).Addr(), syn(guardedPort)), Count: standing, Frames: 100_000}
	for done := false; !done; {
		if _, _, err := flood.Run(f.Program(), true); err != nil {
			t.Error(err)
		}
		select {
		case err := <-written:
			must(t, err)
			done = true
		default:
		}
	}
	if counters, err := f.Counters(); err != nil || counters.Passed > 0 || f.hosts4.buckets() != total/4 {
		t.Errorf("%d buckets: %+v, %v", f.hosts4.buckets(), counters, err)
	}
}

func TestReplaceKeepsBansThatArePutMeanwhile(t *testing.T) {
	f := loadWith(t, Options{Capacity: 4, Overflow: 1000, Spare4: 1000})
	must(t, f.Put(hosts(familyV4, 2)))
	var put uint32 = 1
	must(t, f.Replace(func(yield func(netip.Prefix, time.Time) bool) {
		if !yield(host(familyV4, 1000), forever) {
			return
		}
		put += 100
		must(t, f.Put(hosts(familyV4, put)))
		hosts(familyV4, put)(yield)
	}))
	if held := len(readBans(t, f)); held != int(put)+1 {
		t.Errorf("%d bans, want %d", held, put+1)
	}
}
