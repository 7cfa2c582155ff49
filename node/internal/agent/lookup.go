package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/expiring"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	postsRadiusLife    = 25 * time.Minute
	feedbackRadiusLife = 75 * time.Minute

	// How long a local copy is used, of a bucket that is open and of one that has ended.
	liveCopyLife  = 30 * time.Second
	endedCopyLife = time.Hour

	readCacheBytes = 64 << 20
	entryWeight    = 32 << 10 // added to each, which bounds their number

	// cachedLife is how long caches keep a bundle that may still change.
	cachedLife = 5 * time.Minute
	// maxCached is how many of one answer's cached bundles are looked at.
	maxCached = 5
	// maxLookupBytes ends a walk whose answers hold this many bytes.
	maxLookupBytes = 64 << 20
	sizeLife       = 24 * time.Hour
	// auditAge is how old cached copies may be before the reader who gets a token asks the keepers.
	auditAge = cachedLife - time.Minute
)

// readCache remembers, by location, what was fetched.
type readCache[T any] struct {
	fetching   keyedLock[wire.Hash]
	copies     *otter.Cache[wire.Hash, localCopy[T]]
	radius     *otter.Cache[wire.Hash, radius]
	radiusLife time.Duration
	sizes      *otter.Cache[wire.Hash, int]
}

// radius is how far out the servers' caches of a location reached.
type radius struct {
	Agreement int       `json:"agreement"`
	Until     time.Time `json:"until"`
}

type localCopy[T any] struct {
	value    T
	bytes    int
	lifetime time.Duration
}

func newReadCache[T any](radiusLife time.Duration) *readCache[T] {
	return &readCache[T]{
		copies: expiring.With(otter.Options[wire.Hash, localCopy[T]]{
			MaximumWeight:    readCacheBytes,
			Weigher:          func(_ wire.Hash, c localCopy[T]) uint32 { return uint32(entryWeight + c.bytes) },
			ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[wire.Hash, localCopy[T]]) time.Duration { return e.Value.lifetime }),
		}),
		radius: expiring.New[wire.Hash, radius](maxRemembered, radiusLife), radiusLife: radiusLife,
		sizes: expiring.New[wire.Hash, int](maxRemembered, sizeLife),
	}
}

// replica is one originator's bundle, of posts or of feedback, with a verified header.
type replica[B any] struct {
	bundle  B
	encoded []byte
	origin  wire.Hash
	signed  wire.Millis
	empty   bool
	intact  bool  // every item verified, so it may be passed on
	stale   bool  // no honest cache still has it, or its originator is no longer a keeper
	holder  *Peer // the originator, if it sent the bundle itself
}

// invitation is a cache token, and when it is no longer safe to use.
type invitation struct {
	issuer *Peer
	token  *message.CacheToken
	until  time.Time
}

// lookup is one walk for a location's bundles.
type lookup[B any] struct {
	*Agent
	kind     rpc.Kind
	location bucket.Location
	// direct ignores caches, to learn what the responsible servers hold now.
	direct bool
	// outside tries one server beyond the keepers first, if no radius is known.
	outside bool
	verify  func(encoded []byte) (*replica[B], error)

	replicas    []*replica[B]
	invitations []invitation
	visited     []peer.Record
	named       map[wire.Hash]peer.Record // as responsible, by those that answered
	origins     []wire.Hash               // those that count towards the end of the walk
	reach       int                       // the least agreement of a server that supplied one
	bytes       int

	fetches    []*fetch
	advertised []int // the sizes of the answers that held a server's own bundle
	lastSize   int   // from an earlier lookup
}

// gather walks until it holds the bundles of three originators, or enough to do
// without the late ones. If it succeeds, call afterwards or abandon.
func gather[B, T any](ctx context.Context, h *lookup[B], s *readCache[T]) error {
	if err := h.loadPeers(); err != nil {
		return err
	}
	start := noRadius
	if last, _ := s.radius.GetIfPresent(h.location.ID); time.Now().Before(last.Until) && !h.direct {
		start = last.Agreement
	} else if h.outside {
		start = leastRadius
	}
	h.lastSize, _ = s.sizes.GetIfPresent(h.location.ID)
	if err := h.walkFrom(ctx, start); err != nil {
		h.abandon()
		return err
	}
	s.sizes.Set(h.location.ID, h.size())
	if len(h.origins) > 0 && !h.direct && h.found() { // caches take nothing empty
		s.radius.Set(h.location.ID, radius{h.reach, time.Now().Add(s.radiusLife)})
	}
	return nil
}

func (h *lookup[B]) walkFrom(ctx context.Context, radius int) error {
	return h.withRetry(ctx, func(ctx context.Context) (bool, error) {
		w := h.roster.Walk(h.location.ID, radius)
		w.Ranks = h.ranks
		return h.race(ctx, w)
	})
}

func (h *lookup[B]) found() bool {
	return slices.ContainsFunc(h.replicas, func(r *replica[B]) bool { return !r.empty })
}

// audit asks the keepers themselves, if caches answered for them with old copies. A copy is
// no evidence that its originator still has it. Only a reader with a cache's token does
// this, and renews that cache, so the keepers' load does not grow with demand.
func (h *lookup[B]) audit(ctx context.Context) {
	var newest wire.Millis
	var direct []wire.Hash
	for _, r := range h.replicas {
		if r.holder != nil {
			direct = append(direct, r.origin)
		} else if slices.Contains(h.origins, r.origin) {
			newest = max(newest, r.signed)
		}
	}
	if len(h.invitations) == 0 || newest == 0 || newest > wire.MillisOf(time.Now()).Add(-auditAge) {
		return
	}
	h.direct, h.origins, h.visited = true, direct, nil
	err := h.walkFrom(ctx, noRadius)
	h.config.Logger.Debug("keepers asked behind a cache", "bucket", h.location.ID, "error", err)
}

// missedKeepers reports whether the three nearest servers that others still name have all failed.
func (h *lookup[B]) missedKeepers() bool {
	ids := slices.SortedFunc(maps.Keys(h.named), func(a, b wire.Hash) int { return bucket.Nearer(h.location.ID, a, b) })
	return len(ids) >= bucket.Copies && !slices.ContainsFunc(ids[:bucket.Copies], func(id wire.Hash) bool {
		record := h.named[id]
		return !h.roster.Ignores(&Peer{record, record.AddrPort()})
	})
}

// fetch is the one place where a server is asked for bundles. The fetch may outlive ctx.
func (h *lookup[B]) fetch(ctx context.Context, p *Peer, finished chan<- struct{}) *fetch {
	f := &fetch{peer: p, started: time.Now(), done: make(chan struct{})}
	ctx, f.cancel = context.WithCancel(rank.WithWatch(context.WithoutCancel(ctx), &f.watch))
	get := message.Get{Location: h.location, Visited: h.visited, Held: h.origins}
	request := rpc.Request{Kind: h.kind, Payload: get.Bytes(), Item: h.location.ID}
	go func() {
		defer f.cancel()
		f.answer, f.err = ask(ctx, h.Agent, p, request, message.ParseGetAnswer)
		close(f.done)
		select {
		case finished <- struct{}{}:
		default:
		}
	}()
	return f
}

// receive takes in the answer of a fetch that has ended.
func (h *lookup[B]) receive(f *fetch) error {
	if f.err != nil {
		return f.err
	}
	p, answer := f.peer, f.answer
	h.roster.Offer(answer.Nearer...)
	if h.named == nil {
		h.named = map[wire.Hash]peer.Record{}
	}
	for _, record := range answer.Nearer {
		h.named[record.ID] = record
	}
	if h.bytes += len(answer.Own); answer.Own != nil {
		if err := h.receiveOwn(p, answer.Own); err != nil {
			return err
		}
		h.advertised = append(h.advertised, f.watch.Transfer().Received)
	}
	for i, encoded := range answer.Cached {
		if h.bytes += len(encoded); i >= maxCached || h.direct {
			continue
		}
		if cached, err := h.verify(encoded); err == nil && cached.intact && !cached.empty {
			// A keeper knows who the others are.
			replaced := answer.Own != nil && !slices.ContainsFunc(answer.Nearer, func(r peer.Record) bool { return r.ID == cached.origin })
			cached.stale = cached.stale || replaced
			h.keep(cached, p)
		}
	}
	if t := answer.Token; t != nil && t.Location == h.location && message.VerifyToken(t, p.Record.ID, h.rules, time.Now()) == nil {
		h.invitations = append(h.invitations, invitation{p, t, safeUntil(t, time.Now())})
	}
	h.visited = append(h.visited, p.Record)
	return nil
}

func (h *lookup[B]) receiveOwn(p *Peer, encoded []byte) error {
	own, err := h.verify(encoded)
	if lie, ok := errors.AsType[*sizeLie](err); ok && lie.signer == p.Record.ID {
		h.ranks.Lied(lie.signer, lie.Error())
	}
	if err != nil {
		return err
	}
	if own.origin != p.Record.ID {
		return errors.New("server sent another's bundle as its own")
	}
	own.holder, own.stale = p, false
	h.keep(own, p)
	return nil
}

func (h *lookup[B]) keep(r *replica[B], from *Peer) {
	if slices.Contains(h.origins, r.origin) {
		return
	}
	h.replicas = slices.DeleteFunc(h.replicas, func(held *replica[B]) bool { return held.origin == r.origin })
	h.replicas = append(h.replicas, r)
	// Any server can sign a bundle or replay an old one, so those must not end the walk.
	if r.stale || r.holder == nil && wire.Agreement(r.origin, h.location.ID) < h.roster.Frontier(h.location.ID)-bucket.OriginSlack {
		return
	}
	if agreement := wire.Agreement(from.Record.ID, h.location.ID); len(h.origins) == 0 || agreement < h.reach {
		h.reach = agreement
	}
	h.origins = append(h.origins, r.origin)
}

// delivered counts the origins, less any server that answered for the bucket
// but is not one of its keepers, as far as the roster now knows.
func (h *lookup[B]) delivered() int {
	count, keepers := len(h.origins), h.roster.Keepers(h.location.ID)
	for _, r := range h.replicas {
		if r.holder != nil && !slices.Contains(keepers, r.origin) {
			count--
		}
	}
	return count
}

// outlived reports whether caches have dropped a live bundle signed then, even by a wrong clock.
func (a *Agent) outlived(signed wire.Millis) bool {
	return signed < wire.MillisOf(time.Now()).Add(-cachedLife-a.rules.FutureLimit)
}
