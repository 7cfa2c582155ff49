package node

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/demand"
)

// Status is a snapshot of a node.
type Status struct {
	ID            string         `json:"id"` // hex; empty until Ready
	Network       Network        `json:"network"`
	Address       netip.AddrPort `json:"address"`
	Ready         bool           `json:"ready"` // false while the identity is being mined
	Peers         int            `json:"peers"` // not counting this node
	Store         StoreStatus    `json:"store"`
	PostCache     CacheStatus    `json:"post_cache"`
	FeedbackCache CacheStatus    `json:"feedback_cache"`
}

// StoreStatus describes what a node keeps on disk.
type StoreStatus struct {
	Bytes      int64  `json:"bytes"` // as counted against the quota
	QuotaBytes int64  `json:"quota_bytes"`
	Buckets    int64  `json:"buckets"`
	Posts      int64  `json:"posts"`
	Feedback   int64  `json:"feedback"`
	Problem    string `json:"problem,omitempty"` // a full disk, or damage
}

// CacheStatus describes one of the demand-driven caches. Counts are since start-up.
type CacheStatus struct {
	Bytes   int64 `json:"bytes"`
	Buckets int   `json:"buckets"`
	Hits    int64 `json:"hits"`
	Misses  int64 `json:"misses"`
	Tokens  int64 `json:"tokens"` // invitations to upload
}

// Peer is another server that has answered at its address.
type Peer struct {
	ID       string         `json:"id"` // hex
	Address  netip.AddrPort `json:"address"`
	Version  string         `json:"version"` // its own claim, in printable ASCII
	Score    float64        `json:"score"`   // grows with the work that callers lately spent on it
	LastSeen time.Time      `json:"last_seen"`
	Failures int            `json:"failures"` // calls missed since then
}

// Status reports on the node.
func (n *Node) Status() Status {
	status := Status{Network: n.config.Network, Address: n.config.Address}
	usage, err := n.state.Store.Usage()
	status.Store = StoreStatus{
		Bytes: usage.Bytes, QuotaBytes: n.state.Quota, Buckets: usage.Locations, Posts: usage.Posts, Feedback: usage.Feedback,
	}
	if m := n.member.Load(); m != nil {
		status.ID, status.Ready, status.Peers = m.Server.Identity.ID.String(), true, m.Overlay.Table.Len()
		status.PostCache, status.FeedbackCache = cacheStatus(m.Keeper.PostCache), cacheStatus(m.Keeper.FeedbackCache)
		if m.Keeper.DiskFull() {
			status.Store.Problem = "the disk is full"
		}
	}
	if err != nil {
		status.Store.Problem = err.Error()
	}
	return status
}

func cacheStatus(cache *demand.Cache) CacheStatus {
	stats := cache.Stats()
	return CacheStatus{Bytes: stats.Bytes, Buckets: stats.Locations, Hits: stats.Hits, Misses: stats.Misses, Tokens: stats.Invites}
}

// Peers lists the routing table, those nearest to this node first. It is never nil.
func (n *Node) Peers() []Peer {
	peers := []Peer{}
	if m := n.member.Load(); m != nil {
		now := time.Now()
		for _, entry := range m.Overlay.Table.Entries() {
			peers = append(peers, Peer{
				ID: entry.ID.String(), Address: entry.AddrPort(), Version: entry.Version,
				Score: entry.Score(now), LastSeen: entry.Seen, Failures: entry.Failures,
			})
		}
	}
	return peers
}
