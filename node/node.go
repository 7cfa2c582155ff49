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
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Node is safe for concurrent use.
type Node struct {
	config    Config
	rules     wire.Rules
	transport *rpc.HTTPS
	ranks     *rank.Book
	state     *member.State
	member    atomic.Pointer[member.Member] // nil until there is an identity

	// moving guards config.Address.
	moving sync.Mutex
}

// Open loads the node's state, and returns quickly: a missing identity is made
// at once on Dev, and left to Run on Main. An identity or a store that cannot be
// read is an error, and is left as it is.
func Open(config Config) (*Node, error) {
	config = config.withDefaults()
	rules, err := wire.RulesOf(string(config.Network))
	if err := errors.Join(err, config.check()); err != nil {
		return nil, err
	}
	return open(config, rules)
}

func open(config Config, rules wire.Rules) (*Node, error) {
	if err := os.MkdirAll(config.dir(), 0o700); err != nil {
		return nil, fmt.Errorf("making the node's folder: %w", err)
	}
	n := &Node{config: config, rules: rules, transport: rpc.NewHTTPS(nil)}
	n.ranks = rank.New(rank.Settings{Tuning: rank.Tuning(config.Ranking)})

	own, err := peer.LoadIdentity(config.identityPath(), rules.IdentityBits)
	if errors.Is(err, fs.ErrNotExist) && config.Network == Dev {
		own, err = n.mine(context.Background(), pow.Searcher{})
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("node identity: %w", err)
	}
	n.state, err = member.OpenState(member.StateConfig{Rules: rules, Dir: config.dir(), Quota: config.QuotaBytes, Logger: config.Logger})
	if err != nil {
		return nil, err
	}
	if err := n.ranks.Sync(config.dir()); err != nil {
		config.Logger.Warn("starting without the peers' ranks", "error", err)
	}
	if own != nil {
		n.become(own)
	}
	return n, nil
}

// Run does the node's background work, and returns nil once ctx ends. It mines
// an identity if there is none, at low priority, and then joins the network.
// Call it once.
func (n *Node) Run(ctx context.Context) error {
	if address := n.address(); !n.rules.Admits(address) {
		n.config.Logger.Warn("peers will not accept the announced address", "address", address, "network", n.config.Network)
	}
	if n.member.Load() == nil {
		n.config.Logger.Info("mining an identity; requests get 503 until then", "bits", n.rules.IdentityBits)
		own, err := n.mine(ctx, pow.Searcher{Background: true})
		if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("node identity: %w", err)
		}
		n.become(own)
		n.config.Logger.Info("identity ready", "id", own.ID)
	}
	n.member.Load().Run(ctx)
	return nil
}

func (n *Node) mine(ctx context.Context, searcher pow.Searcher) (*peer.Identity, error) {
	return peer.ObtainIdentity(ctx, n.config.identityPath(), searcher, n.rules.IdentityBits, time.Now())
}

// become starts serving under an identity.
func (n *Node) become(own *peer.Identity) {
	n.moving.Lock()
	defer n.moving.Unlock()
	n.member.Store(member.New(member.Config{
		Rules:              n.rules,
		Transport:          n.transport,
		State:              n.state,
		Identity:           own,
		Profile:            n.config.profile(),
		Logger:             n.config.Logger,
		Seeds:              n.config.Bootstrap,
		Ranks:              n.ranks,
		RanksDir:           n.config.dir(),
		FindSeeds:          n.config.Seeds,
		Version:            rpc.Version(n.config.ResponseVersion),
		Chain:              n.config.CertificateChain,
		PostCacheBytes:     n.config.PostCacheBytes,
		FeedbackCacheBytes: n.config.FeedbackCacheBytes,
		DisablePreviews:    n.config.DisablePreviews,
	}))
}

// ServeHTTP answers one request. Until the node has an identity the answer is
// 503, with no verdict.
func (n *Node) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if m := n.member.Load(); m != nil {
		m.Server.ServeHTTP(w, r)
		return
	}
	server.Unavailable(w, "this node is still mining its identity")
}

// Close releases the node's files and connections. Call it once Run has
// returned and no request is being served.
func (n *Node) Close() error {
	n.transport.Close()
	return n.state.Close()
}

// SetAddress changes where the node tells others to reach it. They hear of it with its next announces.
func (n *Node) SetAddress(address netip.AddrPort) {
	n.moving.Lock()
	defer n.moving.Unlock()
	n.config.Address = netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
	if m := n.member.Load(); m != nil {
		m.Overlay.Self.Move(n.config.Address, time.Now())
	}
}

func (n *Node) address() netip.AddrPort {
	n.moving.Lock()
	defer n.moving.Unlock()
	return n.config.Address
}
