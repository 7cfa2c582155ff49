package repair

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestTheBucketWithFewestCopiesGoesFirst(t *testing.T) {
	q := newQueue()
	for id, copies := range []int{3, 1, 4, 2, 4} {
		q.add(wire.Hash{byte(id)}, copies, maxTries)
	}
	q.add(wire.Hash{1}, 4, 1) // the sweep demotes none
	var order []byte
	for {
		j, _, ok := q.next(noSlowKeeper)
		if !ok {
			break
		}
		order = append(order, j.id[0])
	}
	if len(order) != workers || !slices.Equal(order[:3], []byte{1, 3, 0}) {
		t.Errorf("started %v", order)
	}
}

func noSlowKeeper(wire.Hash) []wire.Hash { return nil }

func TestALongQueueIsNotSearched(t *testing.T) {
	const buckets = 1 << 14
	q, comparisons := newQueue(), 0
	q.lineFor(job{}).order = func(a, b job) int {
		comparisons++
		return byUrgency(a, b)
	}
	for i := range buckets {
		q.add(wire.Hash{byte(i), byte(i >> 8)}, i%4, maxTries)
	}
	for i := range buckets {
		j, _, ok := q.next(noSlowKeeper)
		if !ok || j.copies != 4*i/buckets {
			t.Fatalf("job %d is %+v", i, j)
		}
		q.done(j, false)
	}
	if comparisons > 40*buckets || len(q.waiting) > 0 {
		t.Errorf("%d comparisons, and %d jobs are left", comparisons, len(q.waiting))
	}
}

func TestAFailedOfferWaitsUnlessItsKeepersChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, id := newQueue(), wire.Hash{1}
		q.add(id, 3, maxTries)
		j, _, _ := q.next(noSlowKeeper)
		q.done(j, true)
		began := time.Now()
		_, due, ok := q.next(noSlowKeeper)
		if ok || q.failing() != 1 || (<-due).Sub(began) != firstRetry {
			t.Fatalf("started: %v; failing: %d; due after %v", ok, q.failing(), time.Since(began))
		}
		j, _, _ = q.next(noSlowKeeper)
		q.add(id, 2, maxTries)
		if _, _, ok := q.next(noSlowKeeper); ok {
			t.Fatal("one bucket has two offers at once")
		}
		q.done(j, true)
		if j, _, ok = q.next(noSlowKeeper); !ok || j.tries != maxTries || q.failing() != 0 {
			t.Errorf("got %+v, and %d are failing", j, q.failing())
		}
	})
}

func TestASlowKeeperGetsOneBucketAtATime(t *testing.T) {
	q, slow := newQueue(), func(wire.Hash) []wire.Hash { return []wire.Hash{{0xee}} }
	q.add(wire.Hash{1}, 1, maxTries)
	q.add(wire.Hash{2}, 2, maxTries)
	first, _, _ := q.next(slow)
	second, _, _ := q.next(slow)
	q.done(second, true)
	if _, _, ok := q.next(slow); first.behind || !second.behind || ok {
		t.Fatalf("started %+v, %+v, and a third: %v", first, second, ok)
	}
	q.done(first, false)
	if j, _, _ := q.next(slow); j.id != second.id || j.behind {
		t.Errorf("then started %+v", j)
	}
}
