package repair

import (
	"slices"
	"testing"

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
		j, _, ok := q.next(func(wire.Hash) []wire.Hash { return nil })
		if !ok {
			break
		}
		order = append(order, j.id[0])
	}
	if len(order) != workers || !slices.Equal(order[:3], []byte{1, 3, 0}) {
		t.Errorf("started %v", order)
	}
}
