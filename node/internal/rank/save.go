package rank

import (
	"maps"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/ledger"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	formatVersion = 1
	// forgetAfter this long unheard of, a history is not read back.
	forgetAfter = 30 * 24 * time.Hour
)

type saved struct {
	Peers     map[wire.Hash]*history        `json:"peers"`
	Residuals map[transferClass]*population `json:"residuals"`
	Costs     population                    `json:"costs"`
	ChurnedAt time.Time                     `json:"churned_at,omitzero"`
}

// Sync takes in the file "ranks" in dir, and writes the book back to it. Of two
// histories of a server the later wins, so several processes may share the file.
// With no dir it does nothing.
func (b *Book) Sync(dir string) error {
	if dir == "" {
		return nil
	}
	return ledger.Expendable[saved](dir, "ranks", formatVersion).Update(func(s *saved) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.takeIn(s)
		*s = b.snapshot()
	})
}

func (b *Book) takeIn(s *saved) {
	now := time.Now()
	for id, h := range s.Peers {
		if h != nil && h.Seen.After(b.peek(id).Seen) && now.Sub(h.Seen) < forgetAfter {
			*b.touch(id) = *h
		}
	}
	for class, c := range s.Residuals {
		if c != nil && b.residuals[class] == nil {
			b.residuals[class] = c
		}
	}
	if len(b.costs) == 0 {
		b.costs = s.Costs
		if median, ok := b.costs.quantile(0.5, noSubnet); ok {
			b.usualCost = median
		}
	}
	if s.ChurnedAt.After(b.churnedAt) {
		b.churnedAt = s.ChurnedAt
	}
}

// snapshot copies, since it is encoded outside the lock. Samples are only ever
// appended to, so those may be shared.
func (b *Book) snapshot() saved {
	s := saved{Peers: maps.Clone(b.peers), Residuals: maps.Clone(b.residuals), Costs: slices.Clone(b.costs), ChurnedAt: b.churnedAt}
	for id, h := range s.Peers {
		s.Peers[id] = new(*h)
	}
	for class, c := range s.Residuals {
		s.Residuals[class] = new(slices.Clone(*c))
	}
	return s
}
