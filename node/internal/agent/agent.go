// Package agent is the Hashiverse client. Stock servers never copy posts among
// themselves, so besides reading and writing it heals them and fills their caches.
package agent

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/hv-edge/hv-edge/node/internal/expiring"
	"github.com/hv-edge/hv-edge/node/internal/ledger"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// closeGrace is how long Close waits for heals and uploads.
	closeGrace = time.Minute
	// maxRemembered bounds each of the small things kept by address or location.
	maxRemembered = 1024
)

// Config describes an agent.
type Config struct {
	Network   string // "main" or "dev"
	Transport rpc.Transport
	Bootstrap []netip.AddrPort
	Seeds     func(context.Context) ([]netip.AddrPort, error) // finds more; may be nil
	// Dir holds the key, known peers and pacing. Without one they live in memory.
	Dir string
	// Effort is how many salts a reaction tries, or 0 for post.FeedbackEffort.
	Effort  int
	Ranking rank.Settings
	Logger  *slog.Logger // may be nil
}

// Agent is safe for concurrent use.
type Agent struct {
	config  Config
	rules   wire.Rules
	caller  *rpc.Caller
	pacer   *rpc.StockPacer
	roster  *Roster
	tasks   *tasks
	ranks   *rank.Book
	hedging chan struct{} // a slot for each hedge in flight
	dir     string        // of this network

	key        *ledger.Ledger[savedKey]
	follows    *ledger.Ledger[[]string]
	savedPeers *ledger.Ledger[savedPeers]
	loadPeers  func() error
	joining    keyedLock[bool]
	servers    *otter.Cache[netip.AddrPort, rpc.Target]

	posts    *readCache[*contents]
	feedback *readCache[post.BestFeedback]
	written  *otter.Cache[wire.Hash, []*post.Post] // our own recent posts, by location
}

// New returns an agent. It contacts no one, and touches no file.
func New(config Config) (*Agent, error) {
	rules, err := wire.RulesOf(config.Network)
	if err != nil {
		return nil, err
	}
	if err := config.Ranking.Check(); err != nil {
		return nil, err
	}
	config.Effort = cmp.Or(config.Effort, post.FeedbackEffort)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	// A server scores our address whichever network we believe it is on.
	pacer, dir := rpc.NewStockPacer(config.Dir), subdir(config.Dir, config.Network)
	ranks := rank.New(config.Ranking)
	a := &Agent{
		config: config, rules: rules, pacer: pacer, dir: dir,
		ranks: ranks, hedging: make(chan struct{}, ranks.Hedges),
		caller:     &rpc.Caller{Rules: rules, Transport: config.Transport, Pacer: pacer, Ranks: ranks},
		roster:     newRoster(rules),
		tasks:      newTasks(),
		key:        ledger.New[savedKey](dir, "key", 1),
		follows:    ledger.New[[]string](dir, "follows", 1),
		savedPeers: ledger.Expendable[savedPeers](dir, "peers", 1),
		servers:    expiring.New[netip.AddrPort, rpc.Target](maxRemembered, time.Hour),
		posts:      newReadCache[*contents](postsRadiusLife),
		feedback:   newReadCache[post.BestFeedback](feedbackRadiusLife),
		written:    newWritten(),
	}
	a.loadPeers = sync.OnceValue(a.restorePeers)
	return a, nil
}

// Wait returns once the heals and uploads under way have ended. If ctx ends
// first, it abandons them.
func (a *Agent) Wait(ctx context.Context) error { return a.tasks.wait(ctx) }

// Close waits for them a minute at most, and saves the known peers and their ranks.
func (a *Agent) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	if err := a.Wait(ctx); err != nil {
		a.config.Logger.Debug("heals and uploads abandoned", "error", err)
	}
	return a.savePeers()
}
