package repair

import (
	"bytes"
	"slices"
	"sort"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// view is the ids of the answering servers, this one included, in order.
type view []wire.Hash

func (r *Repairer) view() view {
	ids := append(r.Overlay.Table.Answering(), r.Identity.ID)
	slices.SortFunc(ids, byID)
	return ids
}

// around returns the servers responsible for a location: the fewest, if three
// or more, that share a prefix with it. It is quick enough to ask of every bucket.
func (v view) around(location wire.Hash) view {
	for bit := range 8 * len(location) {
		isSet := func(id wire.Hash) bool { return id[bit/8]<<(bit%8)&0x80 != 0 }
		split := sort.Search(len(v), func(i int) bool { return isSet(v[i]) })
		half := v[:split]
		if isSet(location) {
			half = v[split:]
		}
		if len(half) < bucket.Copies {
			break
		}
		v = half
	}
	return v
}

func (v view) responsible(location, id wire.Hash) bool {
	return slices.Contains(v.around(location), id)
}

func (v view) keepers(location wire.Hash) []wire.Hash {
	ids := slices.SortedFunc(slices.Values(v.around(location)), func(a, b wire.Hash) int { return bucket.Nearer(location, a, b) })
	return ids[:min(len(ids), bucket.Copies)]
}

// differs reports whether a location has other keepers now, or has ceased to be own's.
func (v view) differs(now view, location, own wire.Hash) bool {
	return !slices.Equal(v.around(location), now.around(location)) &&
		(!slices.Equal(v.keepers(location), now.keepers(location)) || v.responsible(location, own) && !now.responsible(location, own))
}

// left counts a location's keepers that still answer.
func (v view) left(now view, location wire.Hash) (count int) {
	for _, id := range v.keepers(location) {
		if _, answers := slices.BinarySearchFunc(now, id, byID); answers {
			count++
		}
	}
	return count
}

func byID(a, b wire.Hash) int { return bytes.Compare(a[:], b[:]) }
