package content

import (
	"context"
	"encoding/json"
	"math"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// statsLifetime is how long an answer stands, which also keeps it from showing single requests.
const statsLifetime = time.Minute

// kindNames are the kinds as the stock software spells them, in protocol order.
var kindNames = [...]string{
	"ErrorV1", "PingV1", "BootstrapV1", "AnnounceV1", "GetPostBundleV1", "GetPostBundleFeedbackV1",
	"SubmitPostClaimV1", "SubmitPostCommitV1", "SubmitPostFeedbackV1",
	"HealPostBundleClaimV1", "HealPostBundleCommitV1", "HealPostBundleFeedbackV1",
	"CachePostBundleV1", "CachePostBundleFeedbackV1",
	"FetchUrlPreviewV1", "TrendingHashtagsFetchV1", "PeerStatsRequestV1", "AnnounceV2",
}

var periods = [...]struct {
	name   string
	length time.Duration
}{{"per_hour", time.Hour}, {"per_day", 24 * time.Hour}, {"per_month", 28 * 24 * time.Hour}}

// hiddenSystemStats is the host's figures, which are not disclosed.
var hiddenSystemStats = map[string]int{
	"memory_total_bytes": 0, "memory_free_bytes": 0, "disk_total_bytes": 0, "disk_free_bytes": 0,
	"load_1m": 0, "load_5m": 0, "load_15m": 0,
}

type requestCounter struct {
	total  int64
	recent [len(periods)]float64
	at     time.Time
}

func (c *requestCounter) age(now time.Time) {
	for i, period := range periods {
		c.recent[i] *= math.Exp(-max(0, now.Sub(c.at).Seconds()) / period.length.Seconds())
	}
	c.at = now
}

// Stats counts a node's requests, and publishes a signed summary.
// It is safe for concurrent use.
type Stats struct {
	Bits     uint8 // that a request costs
	Identity *peer.Identity
	Self     *peer.Self
	Peers    func() int // not counting this node
	Usage    func() (store.Usage, error)

	mu       sync.Mutex
	counters [len(kindNames)]requestCounter
	answer   []byte
	answered time.Time
}

// Count notes a paid request.
func (r *Stats) Count(kind rpc.Kind) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := &r.counters[kind]
	c.age(time.Now())
	c.total++
	for i := range c.recent {
		c.recent[i]++
	}
}

// Total returns the number of paid requests of a kind.
func (r *Stats) Total(kind rpc.Kind) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counters[kind].total
}

// StatsAnswer is the payload of a stats response.
type StatsAnswer struct {
	Peer      peer.Record    `json:"peer"`
	Time      wire.Millis    `json:"timestamp"`
	Frame     server.Numbers `json:"json_compressed"`
	Signature wire.Signature `json:"signature"` // over Time and Frame, unhashed
}

// Handle answers a PeerStats request.
func (r *Stats) Handle(_ context.Context, request *server.Request) ([]byte, error) {
	if err := request.Demand(r.Bits); err != nil {
		return nil, err
	}
	if err := request.ExpectNothing(); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if now.Sub(r.answered) < statsLifetime {
		return r.answer, nil
	}
	document, err := r.document(now)
	if err != nil {
		return nil, err
	}
	answer := StatsAnswer{Peer: r.Self.Record(), Time: wire.MillisOf(now), Frame: wire.Compress(document)}
	answer.Signature = r.Identity.SignBytes(append(answer.Time.Bytes(), answer.Frame...))
	if r.answer, err = json.Marshal(answer); err == nil {
		r.answered = now
	}
	return r.answer, err
}

func (r *Stats) document(now time.Time) ([]byte, error) {
	usage, err := r.Usage()
	if err != nil {
		return nil, err
	}
	requests := map[string]map[string]int64{}
	for kind, name := range kindNames {
		c := &r.counters[kind]
		c.age(now)
		requests[name] = map[string]int64{"total": c.total}
		for i, period := range periods {
			requests[name][period.name] = int64(math.Round(c.recent[i]))
		}
	}
	return json.Marshal(map[string]any{
		"version":  r.Self.Record().Version,
		"requests": requests,
		"system":   hiddenSystemStats,
		"kademlia": map[string]int{"peer_count": r.Peers() + 1},
		"environment": map[string]int64{
			"post_bundle_count": usage.Locations, "post_bundle_feedback_count": usage.Feedback, "post_bundle_total_bytes": usage.Bytes,
		},
	})
}
