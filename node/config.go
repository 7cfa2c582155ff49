package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
)

// Network names a Hashiverse network.
type Network string

const (
	// Main is the public network: full proof of work, public addresses only.
	Main Network = "main"
	// Dev needs next to no work, and accepts private addresses.
	Dev Network = "dev"
)

// Ranking tunes how peers are ranked by what they deliver. A zero field has its default.
type Ranking struct {
	// Persistence is how many offences demote a peer: 3, and at most 16.
	Persistence int
	// RateFloor is the rate below which a fetch is hedged: 32 KiB a second.
	RateFloor int64
	// Patience is how long a read waits for a late server once two others have delivered: 1 s.
	Patience time.Duration
	// ChurnEvery is how often the preferred peers are renewed, and how long a demotion lasts: 1 h.
	ChurnEvery time.Duration
}

// Config describes a node.
type Config struct {
	// Network is the network to serve. The default is Dev.
	Network Network
	// StateDir holds the node's files, in a folder for each network. Only one
	// node may use it at a time.
	StateDir string
	// Address is where the node tells others to reach it.
	Address netip.AddrPort
	// Bootstrap lists servers to ask for peers.
	Bootstrap []netip.AddrPort
	// Seeds finds more such servers, as by DNS, whenever some are needed. It may be nil.
	Seeds func(context.Context) ([]netip.AddrPort, error)
	// CertificateChain returns the TLS certificates now served at Address, in
	// DER and leaf first. If they are publicly trusted, announces carry them as
	// proof of the address. It may be nil.
	CertificateChain func() [][]byte
	// QuotaBytes bounds the posts and feedback on disk. The default is 20 GiB.
	QuotaBytes int64
	// PostCacheBytes and FeedbackCacheBytes bound the two caches in memory. The
	// defaults are 128 MiB and 32 MiB.
	PostCacheBytes, FeedbackCacheBytes int64
	// DisablePreviews stops the node from fetching web pages for clients.
	DisablePreviews bool
	// ResponseVersion is 1 or 2. The default is 1, which the newest published stock client reads.
	ResponseVersion int
	// Version is the software version shown to peers: printable ASCII, up to 128 bytes.
	Version string
	// Ranking may be left zero.
	Ranking Ranking
	// Logger may be nil, for silence.
	Logger *slog.Logger
}

// Defaults returns the values that zero fields stand for.
func Defaults() Config {
	return Config{
		Network: Dev, ResponseVersion: int(rpc.V1), Ranking: Ranking(rank.DefaultTuning),
		QuotaBytes: member.DefaultQuota, PostCacheBytes: member.DefaultPostCache, FeedbackCacheBytes: member.DefaultFeedbackCache,
	}
}

func (c Config) withDefaults() Config {
	c.Network = cmp.Or(c.Network, Defaults().Network)
	c.ResponseVersion = cmp.Or(c.ResponseVersion, Defaults().ResponseVersion)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	c.Address = netip.AddrPortFrom(c.Address.Addr().Unmap(), c.Address.Port())
	c.Bootstrap = slices.Clone(c.Bootstrap)
	return c
}

func (c Config) check() error {
	if c.StateDir == "" {
		return errors.New("the node needs a state directory")
	}
	if c.ResponseVersion != int(rpc.V1) && c.ResponseVersion != int(rpc.V2) {
		return fmt.Errorf("unknown response version %d: want 1 or 2", c.ResponseVersion)
	}
	if min(c.QuotaBytes, c.PostCacheBytes, c.FeedbackCacheBytes) < 0 {
		return errors.New("the quota and the cache sizes cannot be negative")
	}
	return cmp.Or(rpc.CheckSeeds(c.Bootstrap), rank.Tuning(c.Ranking).Check(), c.profile().Check())
}

func (c Config) profile() peer.Profile { return peer.Profile{Address: c.Address, Version: c.Version} }

func (c Config) dir() string          { return filepath.Join(c.StateDir, string(c.Network)) }
func (c Config) identityPath() string { return filepath.Join(c.dir(), "identity") }
