package repair

import (
	"bytes"
	"slices"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestAViewNamesTheKeepersThatSortingDoes(t *testing.T) {
	random := nodetest.NewRandom()
	for range 2000 {
		v, location := make(view, 1+random.IntN(40)), wire.Hash(random.Bytes(32))
		for i := range v {
			v[i] = wire.Hash(random.Bytes(32))
		}
		slices.SortFunc(v, func(a, b wire.Hash) int { return bytes.Compare(a[:], b[:]) })
		want := slices.SortedFunc(slices.Values(v), func(a, b wire.Hash) int { return bucket.Nearer(location, a, b) })
		keepers := want[:min(len(want), bucket.Copies)]
		if got := v.keepers(location); !slices.Equal(got, keepers) {
			t.Fatalf("got %v, want %v", got, keepers)
		}
		for _, id := range v {
			if v.responsible(location, id) != (wire.Agreement(id, location) >= wire.Agreement(keepers[len(keepers)-1], location)) {
				t.Fatalf("wrong about %v at %v", id, location)
			}
		}
	}
}
