package node

import (
	"encoding/json"
	"maps"

	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Calls counts paid calls. In JSON it is an object, by kind.
type Calls struct{ byKind [rpc.AnnounceV2 + 1]int64 }

// All yields each kind's name and count, in protocol order.
func (c Calls) All(yield func(kind string, count int64) bool) {
	for _, kind := range rpc.Kinds() {
		if !yield(kind.String(), c.byKind[kind]) {
			return
		}
	}
}

// MarshalJSON writes the object.
func (c Calls) MarshalJSON() ([]byte, error) { return json.Marshal(maps.Collect(c.All)) }

// UnmarshalJSON reads the object.
func (c *Calls) UnmarshalJSON(text []byte) error {
	byName, err := wire.ParseJSON[map[string]int64](text)
	for _, kind := range rpc.Kinds() {
		c.byKind[kind] = byName[kind.String()]
	}
	return err
}
