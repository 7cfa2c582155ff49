package agent

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/expiring"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// maxRoster bounds the roster.
	maxRoster = 1024
	// Other servers go on naming a dead one, so it is ignored for a while.
	ignoreFor = 2 * time.Minute
)

// Peer is a server with a verified record.
type Peer struct {
	Record peer.Record `json:"record"`
	// Address is the record's, or the one at which a bootstrap server answered.
	Address netip.AddrPort `json:"address"`
}

// Target returns what a call needs.
func (p *Peer) Target() rpc.Target {
	return rpc.Target{Address: p.Address, ID: p.Record.ID, Server: p.Record.Server()}
}

// Ranked returns what the ranking needs.
func (p *Peer) Ranked() rank.Peer { return rank.Peer{ID: p.Record.ID, Address: p.Address} }

// Roster is a client's list of servers.
// It is safe for concurrent use. A Peer that it returns never changes.
type Roster struct {
	rules   wire.Rules
	ignored *otter.Cache[rpc.Target, bool]

	mu    sync.Mutex
	peers map[wire.Hash]*Peer
}

// newRoster returns an empty roster.
func newRoster(rules wire.Rules) *Roster {
	return &Roster{rules: rules, ignored: expiring.New[rpc.Target, bool](maxRoster, ignoreFor), peers: map[wire.Hash]*Peer{}}
}

// Offer takes in those records that verify, and are newer than those held.
func (r *Roster) Offer(records ...peer.Record) {
	for _, record := range records {
		if address := record.AddrPort(); r.rules.Admits(address) {
			r.offer(&Peer{record, address}, false)
		}
	}
}

// Confirm takes in a server that is known to answer at the peer's Address.
func (r *Roster) Confirm(p Peer) {
	r.ignored.Invalidate(p.Target())
	r.offer(&p, true)
}

func (r *Roster) offer(p *Peer, answered bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if held := r.peers[p.Record.ID]; held != nil && !answered {
		if held.Record.SignedAt >= p.Record.SignedAt {
			return
		}
		if held.Record.Address == p.Record.Address {
			p.Address = held.Address
		}
	}
	now := time.Now()
	if r.Ignores(p) || p.Record.Verify(r.rules, now) != nil {
		return
	}
	r.peers[p.Record.ID] = p
	if len(r.peers) > maxRoster {
		weakest := p
		for _, other := range r.peers {
			if other.Record.Score(now) < weakest.Record.Score(now) {
				weakest = other
			}
		}
		delete(r.peers, weakest.Record.ID)
	}
}

// Drop removes a server that failed.
func (r *Roster) Drop(p *Peer) {
	r.ignored.Set(p.Target(), true)
	r.mu.Lock()
	defer r.mu.Unlock()
	if held := r.peers[p.Record.ID]; held != nil && held.Address == p.Address {
		delete(r.peers, p.Record.ID)
	}
}

// Ignores reports whether the server was dropped lately.
func (r *Roster) Ignores(p *Peer) bool {
	ignored, _ := r.ignored.GetIfPresent(p.Target())
	return ignored
}

// Peers returns every server, in no order.
func (r *Roster) Peers() []*Peer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.peers))
}

// Frontier is the least agreement with the location that makes a server
// responsible for it, as far as the roster knows.
func (r *Roster) Frontier(location wire.Hash) int { return frontier(r.Peers(), location) }

// Keepers returns the servers that a location's posts are written to.
func (r *Roster) Keepers(location wire.Hash) []wire.Hash {
	r.mu.Lock()
	defer r.mu.Unlock()
	keepers := make([]wire.Hash, 0, bucket.Copies+1)
	for id := range r.peers {
		i, _ := slices.BinarySearchFunc(keepers, id, func(a, b wire.Hash) int { return bucket.Nearer(location, a, b) })
		keepers = slices.Insert(keepers, i, id)
		keepers = keepers[:min(len(keepers), bucket.Copies)]
	}
	return keepers
}

func frontier(peers []*Peer, location wire.Hash) int {
	if len(peers) < bucket.Copies {
		return 0
	}
	agreements := make([]int, len(peers))
	for i, p := range peers {
		agreements[i] = wire.Agreement(p.Record.ID, location)
	}
	slices.Sort(agreements)
	return agreements[len(peers)-bucket.Copies]
}
