package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/clock"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/memo"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/roster"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/token"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	postsRadiusLife    = 25 * time.Minute
	feedbackRadiusLife = 75 * time.Minute

	// How long a local copy is used, of a bucket that is open and of one that has ended.
	liveCopyLife  = 30 * time.Second
	endedCopyLife = time.Hour

	shelfBytes  = 64 << 20
	entryWeight = 32 << 10 // added to each, which bounds their number

	// originSlack is how many bits farther than the responsible servers a cached
	// bundle's originator may be, and still count as one of them.
	originSlack = 2
	// maxCached is how many of one answer's cached bundles are looked at.
	maxCached = 5
	// maxHaul ends a walk whose answers hold this many bytes.
	maxHaul = 64 << 20
)

// shelf remembers what was fetched, and how far out its caches reached.
type shelf[T any] struct {
	fetching   turns[wire.Hash]
	copies     *memo.Memo[wire.Hash, T]
	radius     *memo.Memo[wire.Hash, int]
	radiusLife time.Duration
}

func newShelf[T any](c clock.Clock, radiusLife time.Duration) *shelf[T] {
	return &shelf[T]{copies: memo.New[wire.Hash, T](c, shelfBytes), radius: memo.New[wire.Hash, int](c, maxRemembered), radiusLife: radiusLife}
}

// replica is one originator's bundle, of posts or of feedback, with a verified header.
type replica[B any] struct {
	bundle  B
	encoded []byte
	origin  wire.Hash
	empty   bool
	intact  bool         // every item verified, so it may be passed on
	holder  *roster.Peer // the originator, if it sent the bundle itself
}

// invitation is a cache token, and when it is no longer safe to use.
type invitation struct {
	issuer *roster.Peer
	token  *token.Cache
	until  time.Time
}

// haul is one walk for a location's bundles.
type haul[B any] struct {
	*Agent
	kind     envelope.Kind
	location bucket.Location
	// direct ignores caches, to learn what the responsible servers hold now.
	direct bool
	verify func(encoded []byte) (*replica[B], error)

	replicas    []*replica[B]
	invitations []invitation
	visited     []peer.Record
	origins     []wire.Hash // those that count towards the end of the walk
	reach       int         // the least agreement of a server that supplied one
	bytes       int
}

// gather walks until it holds the bundles of three originators.
func gather[B, T any](ctx context.Context, h *haul[B], s *shelf[T]) error {
	radius, known := s.radius.Get(h.location.ID)
	if !known || h.direct {
		radius = roster.NoRadius
	}
	if err := h.walk(ctx, h.location.ID, radius, h.visit); err != nil {
		return err
	}
	if len(h.origins) > 0 && !h.direct {
		s.radius.Put(h.location.ID, h.reach, 1, s.radiusLife)
	}
	return nil
}

func (h *haul[B]) visit(ctx context.Context, p *roster.Peer) (done bool, err error) {
	if slices.Contains(h.origins, p.Record.ID) {
		return false, errSkipped
	}
	answer, err := h.fetch(ctx, p)
	if err != nil {
		return false, err
	}
	if answer.Own != nil {
		own, err := h.verify(answer.Own)
		if err != nil {
			return false, err
		}
		if own.origin != p.Record.ID {
			return false, errors.New("server sent another's bundle as its own")
		}
		own.holder = p
		h.keep(own, p)
	}
	for _, encoded := range answer.Cached[:min(len(answer.Cached), maxCached)] {
		if cached, err := h.verify(encoded); err == nil && cached.intact && !cached.empty && !h.direct {
			h.keep(cached, p)
		}
	}
	if t := answer.Token; t != nil && t.Location == h.location && token.Verify(t, p.Record.ID, h.rules, h.now()) == nil {
		h.invitations = append(h.invitations, invitation{p, t, safeUntil(t, h.now())})
	}
	h.visited = append(h.visited, p.Record)
	return len(h.origins) >= roster.Copies || h.bytes >= maxHaul, nil
}

// fetch is the one place where a server is asked for bundles.
func (h *haul[B]) fetch(ctx context.Context, p *roster.Peer) (message.GetAnswer, error) {
	get := message.Get{Location: h.location, Visited: h.visited, Held: h.origins}
	answer, err := ask(ctx, h.Agent, p, rpc.Request{Kind: h.kind, Payload: get.Bytes()}, message.ParseGetAnswer)
	if err != nil {
		return answer, err
	}
	h.roster.Offer(answer.Nearer...)
	h.bytes += len(answer.Own)
	for _, cached := range answer.Cached {
		h.bytes += len(cached)
	}
	return answer, nil
}

func (h *haul[B]) keep(r *replica[B], from *roster.Peer) {
	if slices.Contains(h.origins, r.origin) {
		return
	}
	h.replicas = slices.DeleteFunc(h.replicas, func(held *replica[B]) bool { return held.origin == r.origin })
	h.replicas = append(h.replicas, r)
	// Any server can sign a bundle, so those of far ones must not end the walk.
	if wire.Agreement(r.origin, h.location.ID) < h.roster.Frontier(h.location.ID)-originSlack && r.holder == nil {
		return
	}
	if agreement := wire.Agreement(from.Record.ID, h.location.ID); len(h.origins) == 0 || agreement < h.reach {
		h.reach = agreement
	}
	h.origins = append(h.origins, r.origin)
}
