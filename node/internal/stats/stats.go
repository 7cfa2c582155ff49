// Package stats counts a node's requests, and publishes a signed summary.
package stats

import (
	"context"
	"encoding/json"
	"math"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/compression"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/identity"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// reuse is how long an answer stands, which also keeps it from showing single requests.
const reuse = time.Minute

// names are the kinds as the stock software spells them, in protocol order.
var names = [...]string{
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

// system is the host's figures, which are no stranger's business.
var system = map[string]int{
	"memory_total_bytes": 0, "memory_free_bytes": 0, "disk_total_bytes": 0, "disk_free_bytes": 0,
	"load_1m": 0, "load_5m": 0, "load_15m": 0,
}

type counter struct {
	total  int64
	recent [len(periods)]float64
	at     time.Time
}

func (c *counter) age(now time.Time) {
	for i, period := range periods {
		c.recent[i] *= math.Exp(-max(0, now.Sub(c.at).Seconds()) / period.length.Seconds())
	}
	c.at = now
}

// Reporter is safe for concurrent use.
type Reporter struct {
	Bits     uint8 // that a request costs
	Identity *identity.Identity
	Self     *peer.Self
	Peers    func() int // not counting this node
	Usage    func() (store.Usage, error)

	mu       sync.Mutex
	counters [len(names)]counter
	answer   []byte
	answered time.Time
}

// Count notes a paid request.
func (r *Reporter) Count(kind envelope.Kind) {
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
func (r *Reporter) Total(kind envelope.Kind) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counters[kind].total
}

// Answer is the payload of a stats response.
type Answer struct {
	Peer      peer.Record    `json:"peer"`
	Time      wire.Millis    `json:"timestamp"`
	Frame     server.Numbers `json:"json_compressed"`
	Signature wire.Signature `json:"signature"` // over Time and Frame, unhashed
}

// Handle answers a PeerStats request.
func (r *Reporter) Handle(_ context.Context, request *server.Request) ([]byte, error) {
	if err := request.Demand(r.Bits); err != nil {
		return nil, err
	}
	if err := request.ExpectNothing(); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if now.Sub(r.answered) < reuse {
		return r.answer, nil
	}
	document, err := r.document(now)
	if err != nil {
		return nil, err
	}
	answer := Answer{Peer: r.Self.Record(), Time: wire.MillisOf(now), Frame: compression.Fast(document)}
	answer.Signature = r.Identity.SignBytes(append(answer.Time.Bytes(), answer.Frame...))
	if r.answer, err = json.Marshal(answer); err == nil {
		r.answered = now
	}
	return r.answer, err
}

func (r *Reporter) document(now time.Time) ([]byte, error) {
	usage, err := r.Usage()
	if err != nil {
		return nil, err
	}
	requests := map[string]map[string]int64{}
	for kind, name := range names {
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
		"system":   system,
		"kademlia": map[string]int{"peer_count": r.Peers() + 1},
		"environment": map[string]int64{
			"post_bundle_count": usage.Locations, "post_bundle_feedback_count": usage.Feedback, "post_bundle_total_bytes": usage.Bytes,
		},
	})
}
