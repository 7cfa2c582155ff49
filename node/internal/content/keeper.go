// Package content answers the calls that read, write, heal and cache posts and
// feedback, and those for trending hashtags and statistics.
//
// What no honest software sends is server.Abuse. What it can send, through a
// wrong clock, a slow link or by relaying another server's data, is declined
// without blame.
package content

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/cache"
	"github.com/hv-edge/hv-edge/node/internal/dht"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// diskFullPause is how long after a full disk no writes are invited.
const diskFullPause = 30 * time.Second

// Config is all that a Keeper needs.
type Config struct {
	Rules         wire.Rules
	Identity      *peer.Identity
	Self          *peer.Self
	Table         *dht.Table
	Hear          func(peer.Record)     // takes records that callers pass on
	Doubt         func(wire.Hash)       // takes peers that may have gone
	Named         func(bucket.Location) // takes the valid locations that callers name
	Leaving       func() bool           // whether the node is drained
	Store         *store.Store
	PostCache     *cache.Cache
	FeedbackCache *cache.Cache
	Trending      *Trending
	Logger        *slog.Logger
}

// Keeper is safe for concurrent use.
type Keeper struct {
	Config
	grants    leases // by post id
	heals     leases // by the hash that the token signs
	healRate  *healRate
	recent    recent
	fullUntil atomic.Int64 // wire.Millis
	// forgetting keeps an upload that was checked before a takedown from entering the cache after it.
	forgetting sync.RWMutex

	// Healed counts the posts and votes that heals have brought.
	Healed struct{ Posts, Votes atomic.Int64 }
}

// New returns a keeper.
func New(config Config) *Keeper {
	return &Keeper{
		Config:   config,
		grants:   leases{lifetime: grantLifetime, each: maxGrants},
		heals:    leases{lifetime: healLifetime, each: healsAtOnce},
		healRate: newHealRate(),
	}
}

// Handlers returns the keeper's rows of the server's handler table.
func (k *Keeper) Handlers() map[rpc.Kind]server.Handler {
	return map[rpc.Kind]server.Handler{
		rpc.GetPostBundle:    handle(k, message.ParseGet, k.getPosts),
		rpc.GetFeedback:      handle(k, message.ParseGet, k.getFeedback),
		rpc.SubmitPostClaim:  handle(k, message.ParseClaim, k.claim),
		rpc.SubmitPostCommit: handle(k, message.ParseCommit, k.commit),
		rpc.SubmitFeedback:   handle(k, message.ParseFeedback, k.submitFeedback),
		rpc.HealPostClaim:    handle(k, message.ParseHealClaim, k.healClaim),
		rpc.HealPostCommit:   handle(k, message.ParseHealCommit, k.healCommit),
		rpc.HealFeedback:     handle(k, message.ParseHealFeedback, k.healFeedback),
		rpc.CachePostBundle:  handle(k, message.ParseCachePosts, k.cachePosts),
		rpc.CacheFeedback:    handle(k, message.ParseCacheFeedback, k.cacheFeedback),
	}
}

// call is one request, and the moment and own record that its answer uses throughout.
type call struct {
	*server.Request
	now  time.Time
	self peer.Record
}

func handle[Asked any, Answer interface{ Bytes() []byte }](
	k *Keeper, parse func([]byte) (Asked, error), answer func(*call, Asked) (Answer, error),
) server.Handler {
	return func(_ context.Context, request *server.Request) ([]byte, error) {
		asked, err := parse(request.Payload)
		if err != nil {
			return nil, server.Malformed(request.Kind)
		}
		answered, err := answer(&call{Request: request, now: time.Now(), self: k.Self.Record()}, asked)
		if err != nil {
			return nil, err
		}
		return answered.Bytes(), nil
	}
}

// checkLocation blames no one, since a link can hand an honest client any location.
func (k *Keeper) checkLocation(location bucket.Location) error {
	if err := location.Validate(); err != nil {
		return &rpc.Failure{Message: err.Error()}
	}
	k.Named(location)
	return nil
}

// checkToken accepts only a token that this node signed.
func (k *Keeper) checkToken(c *call, t message.Token) error {
	if message.VerifyToken(t, k.Identity.ID, k.Rules, c.now) != nil {
		return server.Abuse("forged token")
	}
	return nil
}

// nearest returns the servers responsible for a location, and whether this is one.
func (k *Keeper) nearest(c *call, location wire.Hash) (nearest peer.List, responsible bool) {
	nearest = k.Table.Nearest(location, bucket.Copies, c.self)
	responsible = slices.ContainsFunc(nearest, func(r peer.Record) bool { return r.ID == c.self.ID })
	return nearest[:min(len(nearest), peer.MaxListed)], responsible
}

// couldHold reports whether a server is near enough to a location to speak for it.
func (k *Keeper) couldHold(c *call, location, originator wire.Hash) bool {
	nearest, _ := k.nearest(c, location)
	return len(nearest) < bucket.Copies ||
		wire.Agreement(location, originator) >= wire.Agreement(location, nearest[bucket.Copies-1].ID)-bucket.OriginSlack
}

// DiskFull reports whether a write has lately failed for lack of space.
func (k *Keeper) DiskFull() bool { return time.Now().UnixMilli() < k.fullUntil.Load() }

// noRoom reports whether a write failed for lack of room, which is not an internal error.
func (k *Keeper) noRoom(err error) bool {
	if !errors.Is(err, store.ErrDiskFull) {
		return errors.Is(err, store.ErrFull) || errors.Is(err, store.ErrBusy)
	}
	if !k.DiskFull() {
		k.Logger.Warn("refusing writes, and still serving reads", "error", err)
	}
	k.fullUntil.Store(time.Now().Add(diskFullPause).UnixMilli())
	return true
}

// Tidy drops what has lapsed, and brings the store up to date. Call it now and then.
func (k *Keeper) Tidy() error {
	k.grants.sweep(time.Now())
	k.heals.sweep(time.Now())
	k.PostCache.Tidy()
	k.FeedbackCache.Tidy()
	if err := k.Store.Tidy(); !k.noRoom(err) {
		return err
	}
	return nil
}
