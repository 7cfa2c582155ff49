package rpc

import (
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/hv-edge/hv-edge/node/internal/expiring"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// maxDialects is more than a routing table holds.
const maxDialects = 4096

// Dialect is what a server's answers show of the software that it runs.
type Dialect struct {
	Version Version // of its responses; 0 if it has sent none lately
	Lenient bool    // it is an hv-edge node
}

// NewerStock reports whether it is a stock server newer than 1.0.8. Those read
// only V2, and score an AnnounceV1.
func (d Dialect) NewerStock() bool { return d.Version == V2 && !d.Lenient }

// Dialects remembers each server's latest. The nil one knows none.
type Dialects struct {
	byID *otter.Cache[wire.Hash, Dialect]
}

// NewDialects returns an empty memory.
func NewDialects() *Dialects {
	return &Dialects{expiring.New[wire.Hash, Dialect](maxDialects, 7*24*time.Hour)}
}

// Of returns a server's dialect.
func (d *Dialects) Of(id wire.Hash) (dialect Dialect) {
	if d != nil {
		dialect, _ = d.byID.GetIfPresent(id)
	}
	return dialect
}

func (d *Dialects) note(reply Reply) {
	if d != nil && reply.Version != 0 {
		d.byID.Set(reply.From.ID, Dialect{reply.Version, reply.Lenient})
	}
}
