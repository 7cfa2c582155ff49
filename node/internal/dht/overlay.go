// Package dht is a node's part in the Kademlia network: it keeps the routing
// table, announces the node, finds others, and tells newcomers about them.
package dht

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"log/slog"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
)

// Config is all that an Overlay needs.
type Config struct {
	Self      *peer.Self
	Table     *Table
	Caller    *rpc.Caller // with Ranks
	Seeds     []netip.AddrPort
	FindSeeds rpc.SeedFunc    // may be nil
	Chain     func() [][]byte // our TLS certificates, leaf first; may be nil
	Roots     *x509.CertPool  // nil for the system's
	Round     time.Duration   // between routine announces
	Logger    *slog.Logger
}

// Overlay is safe for concurrent use.
type Overlay struct {
	Config
	probes        *probes
	lost          lostPeers
	found         atomic.Pointer[[]netip.AddrPort] // the seeds last asked
	neighbourLost time.Time                        // when a neighbour was last evicted; only the announcing goroutine uses it
	changed       chan struct{}                    // the table gained a peer
}

// New returns an overlay, which calls no one before Run.
func New(config Config) *Overlay {
	return &Overlay{Config: config, probes: newProbes(), changed: make(chan struct{}, 1)}
}

// Handlers returns the overlay's rows of the server's handler table.
func (o *Overlay) Handlers() map[rpc.Kind]server.Handler {
	return map[rpc.Kind]server.Handler{
		rpc.Ping:       o.ping,
		rpc.Bootstrap:  o.bootstrap,
		rpc.AnnounceV1: o.announced,
		rpc.AnnounceV2: o.announced,
	}
}

func (o *Overlay) ping(_ context.Context, request *server.Request) ([]byte, error) {
	if err := request.ExpectNothing(); err != nil {
		return nil, err
	}
	return json.Marshal(rpc.PingAnswer{Peer: o.Self.Record()})
}

func (o *Overlay) bootstrap(_ context.Context, request *server.Request) ([]byte, error) {
	if err := request.ExpectNothing(); err != nil {
		return nil, err
	}
	sample := slices.DeleteFunc(o.Table.Sample(rpc.BootstrapPeers-1), func(r peer.Record) bool { return o.Caller.Ranks.Demoted(r.ID) })
	return json.Marshal(rpc.BootstrapAnswer{Peers: append(sample, o.Self.Record())})
}

func (o *Overlay) rankedPeers() (peers []rank.Peer) {
	for _, entry := range o.Table.Entries() {
		peers = append(peers, rank.Peer{ID: entry.ID, Address: entry.AddrPort()})
	}
	return peers
}
