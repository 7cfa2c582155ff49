// Package member joins the parts of a Hashiverse server into one. The clock,
// the transport and the files all come from outside, so that a whole network can
// run in one process.
package member

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/cache"
	"github.com/hv-edge/hv-edge/node/internal/content"
	"github.com/hv-edge/hv-edge/node/internal/dht"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/preview"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/repair"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// The sizes, in bytes, that stand in for zero.
const (
	DefaultQuota         = 20 << 30
	DefaultPostCache     = 128 << 20
	DefaultFeedbackCache = 32 << 20
)

const (
	defaultRound = time.Minute
	// Where calls cost next to no work, repair looks more often.
	mainTick, devTick = time.Minute, 5 * time.Second

	// The store is tidied each round, and the peers are saved after this many.
	saveRounds = 15

	// What two kinds cost, in bits above an ordinary request.
	previewExtra, statsExtra = 3, 6
)

// Config describes a Member. Fields after the first group are optional.
type Config struct {
	Rules     wire.Rules
	Transport rpc.Transport
	State     *State
	Identity  *peer.Identity
	Profile   peer.Profile
	Logger    *slog.Logger

	Seeds              []netip.AddrPort
	FindSeeds          rpc.SeedFunc
	Version            rpc.Version
	Chain              func() [][]byte // our TLS certificates, leaf first
	Roots              *x509.CertPool  // for peers' certificates; nil for the system's
	Round              time.Duration   // between routine announces, which sets the pace of other routine work
	Tick               time.Duration   // between repair's routine calls
	NoRepair           bool            // leaves healing to readers, as a stock server does
	PostCacheBytes     int64
	FeedbackCacheBytes int64
	DisablePreviews    bool
	Ranks              *rank.Book // nil for an empty one
	RanksDir           string     // where it is saved, if anywhere
}

// Member is a server with an identity. It is safe for concurrent use.
type Member struct {
	Server  *server.Server
	Overlay *dht.Overlay
	Keeper  *content.Keeper
	Stats   *content.Stats
	Repair  *repair.Repairer
	Ranks   *rank.Book

	ranksDir string
	noRepair bool
	evicted  store.Usage // as last logged
}

// New returns a member that serves at once, and calls no one before Run.
func New(config Config) *Member {
	own := config.Identity
	self := peer.NewSelf(own, config.Profile, time.Now())
	table := dht.NewTable(own.ID, config.Rules)

	m := &Member{Ranks: config.Ranks, ranksDir: config.RanksDir, noRepair: config.NoRepair}
	if m.Ranks == nil {
		m.Ranks = rank.New(rank.Settings{})
	}
	m.Overlay = dht.New(dht.Config{
		Self: self, Table: table, Seeds: config.Seeds, FindSeeds: config.FindSeeds, Chain: config.Chain, Roots: config.Roots,
		Caller: &rpc.Caller{
			Rules: config.Rules, Transport: config.Transport, Sponsor: own.ID, Ranks: m.Ranks,
			Pacer: rpc.NewStockPacer(""), Dialects: rpc.NewDialects(),
		},
		Changed: func() { m.Repair.Changed() }, Leaving: func() bool { return m.Server.Leaving.Load() },
		Round: cmp.Or(config.Round, defaultRound), Logger: config.Logger,
	})
	m.Keeper = content.New(content.Config{
		Rules: config.Rules, Identity: own, Self: self, Logger: config.Logger,
		Table: table, Hear: m.Overlay.Hear, Doubt: m.Overlay.Doubt, Leaving: m.Overlay.Leaving, Named: config.State.Locator.Named,
		Store: config.State.Store, Trending: content.NewTrending(),
		PostCache:     cache.New(cmp.Or(config.PostCacheBytes, DefaultPostCache)),
		FeedbackCache: cache.New(cmp.Or(config.FeedbackCacheBytes, DefaultFeedbackCache)),
	})
	m.Stats = &content.Stats{
		Bits: config.Rules.RequestBits + statsExtra, Identity: own, Self: self,
		Peers: table.Len, Usage: config.State.Store.Usage,
	}
	previews := preview.New(preview.Config{
		Bits: config.Rules.RequestBits + previewExtra, Disabled: config.DisablePreviews, Logger: config.Logger,
	})

	handlers := map[rpc.Kind]server.Handler{
		rpc.URLPreview: previews.Handle,
		rpc.Trending:   m.Keeper.Trending.Handle,
		rpc.PeerStats:  m.Stats.Handle,
	}
	maps.Copy(handlers, m.Overlay.Handlers())
	maps.Copy(handlers, m.Keeper.Handlers())
	m.Server = server.New(server.Config{
		Rules: config.Rules, Identity: own, Self: self, Logger: config.Logger,
		Replay: config.State.replay, Version: cmp.Or(config.Version, rpc.V1), Dialects: m.Overlay.Caller.Dialects,
		Handlers: handlers, Holds: m.holds, Served: m.Stats.Count,
	})
	tick := mainTick
	if config.Rules == wire.Dev {
		tick = devTick
	}
	m.Repair = repair.New(repair.Config{
		Identity: own, Overlay: m.Overlay, Store: config.State.Store, Locator: config.State.Locator,
		Leaving: &m.Server.Leaving, Tick: cmp.Or(config.Tick, tick), Logger: config.Logger,
	})
	config.State.Locator.OnFound(m.Repair.Offer)
	m.restorePeers()
	return m
}

func (m *Member) holds(location wire.Hash) bool {
	index, err := m.Keeper.Store.Index(location)
	return err == nil && index.Held
}

// Run does the background work until ctx ends, and then saves the peers.
func (m *Member) Run(ctx context.Context) {
	var group sync.WaitGroup
	group.Go(func() { m.Overlay.Run(ctx) })
	group.Go(func() { m.Repair.Locator.Run(ctx) })
	if !m.noRepair {
		group.Go(func() { m.Repair.Run(ctx) })
	}
	m.maintain(ctx)
	group.Wait()
	m.savePeers()
}

func (m *Member) maintain(ctx context.Context) {
	var saved time.Time
	for {
		m.Server.Self.Redate(time.Now(), m.Server.Rules.ClockDrift)
		if err := m.Keeper.Tidy(); err != nil {
			m.Server.Logger.Error("cannot tidy the store", "error", err)
		}
		m.logEvictions()
		select {
		case <-ctx.Done():
			return
		case <-time.After(m.Overlay.Round):
		}
		if now := time.Now(); now.Sub(saved) >= saveRounds*m.Overlay.Round {
			m.savePeers()
			saved = now
		}
	}
}

func (m *Member) logEvictions() {
	evicted := m.Keeper.Store.Evicted()
	if lost := evicted.Minus(m.evicted); lost.Locations > 0 {
		m.Server.Logger.Info("the quota evicted the buckets read longest ago", "buckets", lost.Locations, "posts", lost.Posts, "bytes", lost.Bytes)
	}
	m.evicted = evicted
}

func (m *Member) savePeers() {
	snapshot, err := m.Overlay.Snapshot()
	if err == nil {
		err = m.Keeper.Store.SavePeers(snapshot)
	}
	if err := errors.Join(err, m.Ranks.Sync(m.ranksDir)); err != nil {
		m.Server.Logger.Warn("cannot save the peers", "error", err)
	}
}

// restorePeers can fail without harm, since peers are found again.
func (m *Member) restorePeers() {
	snapshot, err := m.Keeper.Store.Peers()
	if snapshot != nil {
		err = m.Overlay.Restore(snapshot)
	}
	if err != nil {
		m.Server.Logger.Warn("starting without the saved peers", "error", err)
	}
}
