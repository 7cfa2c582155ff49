// Package rank measures what servers deliver. It keeps each one's history,
// predicts its next fetch, and says whom to ask first and when to stop waiting.
package rank

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// MaxPeers bounds the histories kept. The one longest unheard of gives way.
const MaxPeers = 2048

// Peer names a server.
type Peer struct {
	ID      wire.Hash
	Address netip.AddrPort
}

// subnet is the unit that one operator fills cheaply.
func (p Peer) subnet() netip.Prefix {
	ip, bits := p.Address.Addr().Unmap(), 48
	if ip.Is4() {
		bits = 24
	}
	return netip.PrefixFrom(ip, bits).Masked()
}

// Book is safe for concurrent use.
type Book struct {
	Settings

	mu        sync.Mutex
	peers     map[wire.Hash]*history
	residuals map[transferClass]*population
	costs     population
	usualCost float64 // the median of costs
	churnedAt time.Time
}

// New returns an empty book.
func New(settings Settings) *Book {
	return &Book{
		Settings: settings.withDefaults(),
		peers:    map[wire.Hash]*history{}, residuals: map[transferClass]*population{}, usualCost: assumedCost,
	}
}

// history is all that is kept of one server. Every part has a bound.
type history struct {
	Seen time.Time `json:"seen"`

	// Slowness is completion time in reference times, for small and large transfers.
	Slowness  [2]float64    `json:"slowness"`
	Fetches   int           `json:"fetches"`
	Measured  time.Duration `json:"measured"`
	Predicted time.Duration `json:"predicted"`

	Echoes    []time.Duration `json:"echoes,omitempty"`
	AppRTT    time.Duration   `json:"app_rtt"`
	KernelRTT time.Duration   `json:"kernel_rtt"`
	Verdict   Verdict         `json:"verdict,omitempty"`
	Holds     int             `json:"holds,omitempty"` // in a row
	heldUntil time.Time

	Burst burstEstimate `json:"burst"`

	Excesses  []wire.Hash `json:"excesses,omitempty"` // the items, each once
	OnTime    int         `json:"on_time,omitempty"`  // fetches since the last excess
	Penalty   float64     `json:"penalty,omitempty"`
	PenaltyAt time.Time   `json:"penalty_at,omitzero"`

	Reason       string    `json:"reason,omitempty"`
	DemotedUntil time.Time `json:"demoted_until,omitzero"`
	Preferred    bool      `json:"preferred,omitempty"`
	Trials       int       `json:"trials,omitempty"` // fetches for which it still goes first
}

// peek returns a blank history for a stranger, and keeps none.
func (b *Book) peek(id wire.Hash) *history {
	if h := b.peers[id]; h != nil {
		return h
	}
	return new(history)
}

func (b *Book) touch(id wire.Hash) *history {
	h := b.peers[id]
	if h == nil {
		if len(b.peers) >= MaxPeers {
			delete(b.peers, slices.MinFunc(slices.Collect(maps.Keys(b.peers)), func(x, y wire.Hash) int { return b.peers[x].Seen.Compare(b.peers[y].Seen) }))
		}
		h = new(history)
		b.peers[id] = h
	}
	h.Seen = time.Now()
	return h
}

func (b *Book) update(id wire.Hash, change func(*history)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(b.touch(id))
}

// recent is the weight of a new sample in a running mean.
const recent = 0.25

func blend[T ~float64 | ~int64](mean, sample T, first bool) T {
	if first {
		return sample
	}
	return mean + T(recent*float64(sample-mean))
}

func last[T any](items []T, n int) []T { return items[max(0, len(items)-n):] }

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
