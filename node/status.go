package node

import (
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/cache"
	"github.com/hv-edge/hv-edge/node/internal/dht"
	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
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

	Calls  Calls        `json:"calls"` // served since start-up, by kind
	Repair RepairStatus `json:"repair"`
	// Isolated says why the node has no peer, though it was told where to find some.
	Isolated string `json:"isolated,omitempty"`
	// Drained is set while a drain keeps the node out of the network.
	Drained bool `json:"drained"`
	// Certified is set if its certificate is publicly trusted for its address, as AnnounceV2 needs.
	Certified bool `json:"certified"`
	// The stock servers among its peers, by the response version that they use.
	StockPeersV1 int `json:"stock_peers_v1"`
	StockPeersV2 int `json:"stock_peers_v2"`
}

// RepairStatus counts heals since start-up.
type RepairStatus struct {
	Offers        int64 `json:"offers"` // of a bucket to its keepers
	PostsSent     int64 `json:"posts_sent"`
	VotesSent     int64 `json:"votes_sent"`
	PostsReceived int64 `json:"posts_received"` // from readers and other nodes
	VotesReceived int64 `json:"votes_received"`
	Bytes         int64 `json:"bytes"`       // of its own calls, both ways
	HandedOver    int64 `json:"handed_over"` // buckets dropped once three keepers had them
	Waiting       int64 `json:"waiting"`     // buckets that some keeper lacks now, and that are being tried again
}

// StoreStatus describes what a node keeps on disk.
type StoreStatus struct {
	Bytes      int64  `json:"bytes"` // as counted against the quota
	QuotaBytes int64  `json:"quota_bytes"`
	Buckets    int64  `json:"buckets"`
	Posts      int64  `json:"posts"`
	Feedback   int64  `json:"feedback"`
	Problem    string `json:"problem,omitempty"` // a full disk, or damage

	FileBytes int64   `json:"file_bytes"`
	Evicted   Evicted `json:"evicted"`   // since start-up
	Unlocated int64   `json:"unlocated"` // buckets whose timeline is not known
	Takedowns int     `json:"takedowns"`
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

	Rank int `json:"rank"` // by what it delivers; 1 is the best
	// Verdict sets the two RTTs against each other: clean, far, lossy, holding or unknown.
	Verdict string `json:"verdict"`
	// Times are nil until known. The first two are running means over the same Calls.
	MeasuredMillis  *float64 `json:"measured_ms"`
	PredictedMillis *float64 `json:"predicted_ms"`
	KernelRTTMillis *float64 `json:"kernel_rtt_ms"`
	AppRTTMillis    *float64 `json:"app_rtt_ms"`
	Calls           int      `json:"calls"`
	Confidence      float64  `json:"confidence"` // in its transfer rate, from 0 to 1
	Preferred       bool     `json:"preferred"`
	Demoted         bool     `json:"demoted"`
	Reason          string   `json:"reason,omitempty"` // for the demotion
}

// Status reports on the node.
func (n *Node) Status() Status {
	status := Status{Network: n.config.Network, Address: n.address()}
	usage, err := n.state.Store.Usage()
	status.Store = StoreStatus{
		Bytes: usage.Bytes, QuotaBytes: n.state.Store.Quota(), Buckets: usage.Locations, Posts: usage.Posts, Feedback: usage.Feedback,
		FileBytes: n.state.Store.FileBytes(), Evicted: evictedOf(n.state.Store.Evicted()),
		Unlocated: n.state.Locator.Unlocated(), Takedowns: len(n.state.Store.Takedowns()),
	}
	if m := n.member.Load(); m != nil {
		status.ID, status.Ready, status.Peers = m.Server.Identity.ID.String(), true, m.Overlay.Table.Len()
		status.PostCache, status.FeedbackCache = cacheStatus(m.Keeper.PostCache), cacheStatus(m.Keeper.FeedbackCache)
		status.addActivity(m)
		if m.Keeper.DiskFull() {
			status.Store.Problem = "the disk is full"
		}
	}
	if err != nil {
		status.Store.Problem = err.Error()
	}
	return status
}

func (s *Status) addActivity(m *member.Member) {
	for _, kind := range rpc.Kinds() {
		s.Calls.byKind[kind] = m.Stats.Total(kind)
	}
	r := &m.Repair.Stats
	s.Repair = RepairStatus{
		Offers: r.Offers.Load(), PostsSent: r.Posts.Load(), VotesSent: r.Votes.Load(), Bytes: r.Bytes.Load(),
		PostsReceived: m.Keeper.Healed.Posts.Load(), VotesReceived: m.Keeper.Healed.Votes.Load(),
		HandedOver: r.Released.Load(), Waiting: m.Repair.Waiting(),
	}
	if err := m.Overlay.Isolated(); err != nil {
		s.Isolated = err.Error()
	}
	s.Drained, s.Certified = m.Server.Leaving.Load(), m.Overlay.Proof() != nil
	for _, id := range m.Overlay.Table.Answering() {
		if d := m.Server.Dialects.Of(id); d.NewerStock() {
			s.StockPeersV2++
		} else if d.Version == rpc.V1 && !d.Lenient {
			s.StockPeersV1++
		}
	}
}

func cacheStatus(cache *cache.Cache) CacheStatus {
	stats := cache.Stats()
	return CacheStatus{Bytes: stats.Bytes, Buckets: stats.Locations, Hits: stats.Hits, Misses: stats.Misses, Tokens: stats.Invites}
}

// Peers lists the routing table, best rank first. It is never nil.
func (n *Node) Peers() []Peer {
	peers, m := []Peer{}, n.member.Load()
	if m == nil {
		return peers
	}
	var ids []wire.Hash
	entries := map[wire.Hash]dht.Entry{}
	for _, entry := range m.Overlay.Table.Entries() {
		ids, entries[entry.ID] = append(ids, entry.ID), entry
	}
	now := time.Now()
	for _, s := range n.ranks.Standings(ids) {
		entry := entries[s.ID]
		peers = append(peers, Peer{
			ID: entry.ID.String(), Address: entry.AddrPort(), Version: entry.Version,
			Score: entry.Score(now), LastSeen: entry.Seen, Failures: entry.Failures,
			Rank: s.Rank, Verdict: string(s.Verdict), Calls: s.Fetches, Confidence: s.Confidence,
			MeasuredMillis: millis(s.Measured), PredictedMillis: millis(s.Predicted),
			KernelRTTMillis: millis(s.KernelRTT), AppRTTMillis: millis(s.AppRTT),
			Preferred: s.Preferred, Demoted: s.Demotion != "", Reason: s.Demotion,
		})
	}
	return peers
}

func millis(d time.Duration) *float64 {
	if d == 0 {
		return nil
	}
	return new(float64(d) / float64(time.Millisecond))
}
