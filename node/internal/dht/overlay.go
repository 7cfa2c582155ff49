// Package dht is a node's part in the Kademlia network: it keeps the routing
// table, announces the node, finds others, and tells newcomers about them.
package dht

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/node/internal/expiring"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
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
	Changed   func()          // told that the answering peers may have changed
	Leaving   func() bool     // if true, peers are only pinged
	Logger    *slog.Logger
}

// Overlay is safe for concurrent use.
type Overlay struct {
	Config
	probes        *probes
	lost          lostPeers
	found         atomic.Pointer[[]netip.AddrPort] // the seeds last asked
	neighbourLost time.Time                        // when a neighbour was last evicted; only the announcing goroutine uses it
	changed       chan struct{}                    // the table gained a peer, or doubts one
	doubts        *rate.Limiter
	refused       *otter.Cache[refusal, bool]
	seedFailure   atomic.Pointer[error] // why no seed answered, when they were last asked
}

// New returns an overlay, which calls no one before Run.
func New(config Config) *Overlay {
	return &Overlay{
		Config: config, probes: newProbes(), changed: make(chan struct{}, 1),
		doubts: rate.NewLimiter(doubtRate, doubtBurst), refused: expiring.New[refusal, bool](maxRefusals, refusalLife),
	}
}

// Anyone can cause a doubt, so they cost only so many calls.
const doubtRate, doubtBurst = 1, 16

// Doubt has a peer called soon, to see whether it is still there.
func (o *Overlay) Doubt(id wire.Hash) {
	o.Table.doubt(id, o.doubts.Allow)
	o.wake()
}

// Regreet announces the node to its neighbours as if it were new.
func (o *Overlay) Regreet() {
	o.Table.mu.Lock()
	defer o.Table.mu.Unlock()
	for entry := range o.Table.each {
		entry.Greeted = false
	}
	o.wake()
}

func (o *Overlay) wake() {
	select {
	case o.changed <- struct{}{}:
	default:
	}
}

// Isolated says why the node has no peer, if it was told where to find some.
func (o *Overlay) Isolated() error {
	switch failure := o.seedFailure.Load(); {
	case failure == nil || o.Table.Len() > 0:
		return nil
	case *failure != nil:
		return fmt.Errorf("the node has no peer, and no bootstrap server answers: %w", *failure)
	case len(o.lost.all()) > 0:
		return errors.New("the node has lost every peer")
	}
	return nil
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
