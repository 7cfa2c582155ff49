package bounded

import (
	"net/netip"
	"testing"
	"time"
)

func key(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 32)
}

func TestEvictionPrefersTheStaleAndNeverTakesThePinned(t *testing.T) {
	table := New(1000, Zero[int])
	for i := range 1000 {
		e := table.Obtain(key(i), time.Duration(i))
		if e.Value = i + 1; i < 100 {
			table.Pin(e)
		}
	}
	for i := 1000; i < 1200; i++ {
		if e := table.Obtain(key(i), time.Duration(i)); e.Value != 0 {
			t.Fatalf("a newcomer inherited %d", e.Value)
		}
	}
	survivors := func(from, to int) (n int) {
		for i := from; i < to; i++ {
			if table.Find(key(i)) != nil {
				n++
			}
		}
		return n
	}
	if pinned, old, young := survivors(0, 100), survivors(100, 400), survivors(700, 1000); pinned != 100 || old > 200 || young < 270 || table.Len() != 1000 {
		t.Errorf("survivors: %d pinned, %d old, %d young, of %d", pinned, old, young, table.Len())
	}
}

func TestATableOfPinnedEntriesHasNoRoom(t *testing.T) {
	table := New(1, Zero[int])
	e := table.Obtain(key(1), 0)
	table.Pin(e)
	table.Pin(e)
	if table.Unpin(e); table.Obtain(key(2), 0) != nil {
		t.Fatal("evicted an entry that is still pinned once")
	}
	if table.Unpin(e); table.Obtain(key(2), 0) == nil {
		t.Fatal("no room after the last unpin")
	}
}

func TestSweepResumesWhereItStopped(t *testing.T) {
	table := New(8000, Zero[int])
	for i := range 8000 {
		table.Obtain(key(i), 0).Value = i
	}
	visits := map[int]int{}
	for run := 1; len(visits) < 8000; run++ {
		before := len(visits)
		table.Sweep(func(e *Entry[int]) bool { visits[e.Value]++; return e.Value%10 == 0 })
		if fresh := len(visits) - before; fresh > 2000 || run > 5 {
			t.Fatalf("run %d visited %d new entries", run, fresh)
		}
	}
	if table.Len() != 7200 || table.Find(key(10)) != nil || table.Find(key(11)) == nil {
		t.Errorf("%d left", table.Len())
	}
}
