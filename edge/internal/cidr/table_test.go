package cidr

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"
)

func key(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 32)
}

func TestEvictionPrefersTheStaleAndNeverTakesThePinned(t *testing.T) {
	table := NewTable(1000, Zero[int])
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
	if pinned, old, young := survivors(0, 100), survivors(100, 400), survivors(700, 1000); pinned != 100 || old != 100 || young != 300 || table.Len() != 1000 {
		t.Errorf("survivors: %d pinned, %d old, %d young, of %d", pinned, old, young, table.Len())
	}
}

func TestTheTableAgreesWithAPlainModel(t *testing.T) {
	const capacity = 20
	table, random := NewTable(capacity, Zero[int]), rand.New(rand.NewPCG(1, 2))
	var idle []int // the stalest first
	pinned := map[int]*Entry[int]{}
	for step := range 20_000 {
		i := random.IntN(3 * capacity)
		switch at := slices.Index(idle, i); {
		case pinned[i] != nil:
			table.Unpin(pinned[i])
			delete(pinned, i)
			idle = append(idle, i)
		case at >= 0 && step%3 == 0 && len(pinned) < capacity/2:
			pinned[i], idle = table.Find(key(i)), slices.Delete(idle, at, at+1)
			table.Pin(pinned[i])
		case step%50 == 0:
			table.Sweep(func(e *Entry[int]) bool { return e.Value%4 == 0 })
			idle = slices.DeleteFunc(idle, func(i int) bool { return i%4 == 0 })
		default:
			if at >= 0 {
				idle = slices.Delete(idle, at, at+1)
			} else if len(idle)+len(pinned) == capacity {
				idle = idle[1:]
			}
			table.Obtain(key(i), 0).Value, idle = i, append(idle, i)
		}
		var got []int
		table.Within(netip.MustParsePrefix("10.0.0.0/8"), func(e *Entry[int]) { got = append(got, e.Value) })
		slices.Sort(got)
		if want := slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(idle), maps.Keys(pinned)))); !slices.Equal(got, want) || table.Len() != len(want) {
			t.Fatalf("step %d: %v, want %v", step, got, want)
		}
	}
}

func TestATableOfPinnedEntriesHasNoRoom(t *testing.T) {
	table := NewTable(1, Zero[int])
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
	table := NewTable(8000, Zero[int])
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
