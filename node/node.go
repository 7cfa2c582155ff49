// Package node is a Hashiverse server in the form of an http.Handler.
//
// It tells whatever stands in front of it how each caller behaved, in the
// response header Hv-Verdict: "paid" for fresh, valid work, "bad" with a reason
// for abuse, and nothing when a request shows neither.
package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"sync/atomic"

	"github.com/hv-edge/hv-edge/node/internal/clock"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/identity"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/overlay"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/replay"
	"github.com/hv-edge/hv-edge/node/internal/routing"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
)

const replayCapacity = 1 << 20

// Node is safe for concurrent use.
type Node struct {
	config    Config
	rules     network.Rules
	clock     clock.Clock
	transport *rpc.HTTPS
	replay    *replay.Set
	member    atomic.Pointer[member] // nil until there is an identity
}

// member is all that depends on the identity.
type member struct {
	server  *server.Server
	overlay *overlay.Overlay
}

// Status is a snapshot of a node.
type Status struct {
	ID      string         `json:"id"` // hex; empty until Ready
	Network Network        `json:"network"`
	Address netip.AddrPort `json:"address"`
	Ready   bool           `json:"ready"` // false while the identity is being mined
	Peers   int            `json:"peers"` // not counting this node
}

// Open loads the node's state, and returns quickly: a missing identity is made
// at once on Dev, and left to Run on Main. An identity that cannot be read is
// an error, and is left as it is.
func Open(config Config) (*Node, error) {
	config = config.withDefaults()
	rules, err := network.Named(string(config.Network))
	if err := errors.Join(err, config.check()); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(config.dir(), 0o700); err != nil {
		return nil, fmt.Errorf("making the node's folder: %w", err)
	}
	n := &Node{config: config, rules: rules, clock: clock.Real{}, transport: rpc.NewHTTPS(nil)}

	own, err := identity.Load(config.identityPath(), rules.IdentityBits)
	if errors.Is(err, fs.ErrNotExist) && config.Network == Dev {
		own, err = n.mine(context.Background(), pow.Searcher{})
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("node identity: %w", err)
	}
	n.replay, err = replay.Open(replay.Config{
		Path: config.replayPath(), Drift: rules.ClockDrift, Capacity: replayCapacity, Logger: config.Logger,
	})
	if err != nil {
		return nil, fmt.Errorf("replay journal: %w", err)
	}
	if !rules.Admits(config.Address) {
		config.Logger.Warn("peers will not accept the announced address", "address", config.Address, "network", config.Network)
	}
	if own != nil {
		n.become(own)
	}
	return n, nil
}

// Run does the node's background work, and returns nil once ctx ends. It mines
// an identity if there is none, at low priority, and then looks for peers.
// Call it once.
func (n *Node) Run(ctx context.Context) error {
	if n.member.Load() == nil {
		n.config.Logger.Info("mining an identity, which takes hours; requests get 503 until then", "bits", n.rules.IdentityBits)
		own, err := n.mine(ctx, pow.Searcher{Background: true})
		if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("node identity: %w", err)
		}
		n.become(own)
		n.config.Logger.Info("identity mined", "id", own.ID)
	}
	n.member.Load().overlay.Run(ctx)
	return nil
}

func (n *Node) mine(ctx context.Context, searcher pow.Searcher) (*identity.Identity, error) {
	own, err := identity.Mine(ctx, searcher, n.rules.IdentityBits, n.clock.Now())
	if err != nil {
		return nil, err
	}
	err = own.Save(n.config.identityPath())
	if errors.Is(err, fs.ErrExist) {
		// One was put there while we mined, and it wins.
		return identity.Load(n.config.identityPath(), n.rules.IdentityBits)
	}
	if err != nil {
		return nil, err
	}
	return own, nil
}

// become starts serving under an identity.
func (n *Node) become(own *identity.Identity) {
	self := peer.NewSelf(own, n.config.profile(), n.clock.Now())
	peers := &overlay.Overlay{
		Self:   self,
		Table:  routing.NewTable(own.ID, n.rules),
		Caller: &rpc.Caller{Rules: n.rules, Clock: n.clock, Transport: n.transport, Sponsor: own.ID},
		Seeds:  n.config.Bootstrap,
		Logger: n.config.Logger,
	}
	n.member.Store(&member{overlay: peers, server: server.New(server.Config{
		Rules:    n.rules,
		Clock:    n.clock,
		Identity: own,
		Self:     self,
		Replay:   n.replay,
		Version:  envelope.Version(n.config.ResponseVersion),
		Handlers: peers.Handlers(),
		Logger:   n.config.Logger,
	})})
}

// ServeHTTP answers one request. Until the node has an identity the answer is
// 503, with no verdict.
func (n *Node) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if m := n.member.Load(); m != nil {
		m.server.ServeHTTP(w, r)
		return
	}
	server.Unavailable(w, "this node is still mining its identity")
}

// Status reports on the node.
func (n *Node) Status() Status {
	status := Status{Network: n.config.Network, Address: n.config.Address}
	if m := n.member.Load(); m != nil {
		status.ID, status.Ready, status.Peers = m.server.Identity.ID.String(), true, m.overlay.Table.Len()
	}
	return status
}

// Close releases the node's files and connections. Call it once Run has
// returned and no request is being served.
func (n *Node) Close() error {
	n.transport.Close()
	return n.replay.Close()
}
