package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/content"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// maxAsked bounds the servers asked about one bucket, whatever they name.
const maxAsked = 8

// keeper is a server that has answered about one location.
type keeper struct {
	peer.Record
	nearer  peer.List // whom it takes to be responsible
	votes   []post.Feedback
	holds   bool // anything at all there
	lenient bool
}

// placing is where a location belongs.
type placing struct {
	keepers []keeper // other than this node
	own     bool     // this node is responsible, if only by a tie
	missed  error    // why a nearer server is not among the keepers
}

// nearest returns enough of the table to choose keepers from, should some fail.
func (r *Repairer) nearest(location wire.Hash) []peer.Record {
	return slices.DeleteFunc(r.Overlay.Table.Nearest(location, maxAsked, r.Overlay.Self.Record()), func(p peer.Record) bool {
		return p.ID == r.Identity.ID && r.Leaving.Load()
	})
}

func keepersAmong(servers []peer.Record, location wire.Hash) []peer.Record {
	slices.SortFunc(servers, func(a, b peer.Record) int { return bucket.Nearer(location, a.ID, b.ID) })
	return servers[:min(len(servers), bucket.Copies)]
}

func (r *Repairer) slowKeepers(location wire.Hash) (slow []wire.Hash) {
	for _, p := range keepersAmong(r.nearest(location), location) {
		if r.isSlow(p.ID) {
			slow = append(slow, p.ID)
		}
	}
	return slow
}

// apart reports whether no two of the keepers share an address, or in IPv6 a /48.
// Loopback, which only the dev network admits, stands for any number of hosts.
func apart(keepers []keeper) bool {
	sites := map[netip.Prefix]bool{}
	for _, k := range keepers {
		address := k.AddrPort().Addr().Unmap()
		if sites[content.Site(address)] && !address.IsLoopback() {
			return false
		}
		sites[content.Site(address)] = true
	}
	return true
}

// find asks a location's keepers for its feedback. That is the one small call that
// also shows whom they take to be responsible, and so which donors they accept.
// Those in skip keep their places, and are not asked.
func (r *Repairer) find(ctx context.Context, l bucket.Location, skip ...wire.Hash) (found placing) {
	servers := r.nearest(l.ID)
	known, inTable, answered := map[wire.Hash]bool{r.Identity.ID: true}, map[wire.Hash]bool{}, map[wire.Hash]keeper{}
	for _, p := range servers {
		known[p.ID], inTable[p.ID] = true, true
	}
	for asked := 0; ; asked++ {
		i := slices.IndexFunc(keepersAmong(servers, l.ID), func(p peer.Record) bool {
			return p.ID != r.Identity.ID && answered[p.ID].ID != p.ID && !slices.Contains(skip, p.ID)
		})
		if i < 0 {
			break
		}
		if asked == maxAsked {
			found.missed = errUnreachable
			break
		}
		next := servers[i]
		k, err := r.probe(ctx, next, l)
		if err != nil {
			if servers = slices.Delete(servers, i, i+1); inTable[next.ID] {
				found.missed = fmt.Errorf("%w: %v: %w", errUnreachable, next.Address, err)
			}
			continue
		}
		answered[k.ID] = k
		for _, named := range keepersAmong(slices.Clone(k.nearer), l.ID) {
			if !known[named.ID] && r.Overlay.Table.Check(&named, time.Now()) == nil {
				known[named.ID], servers = true, append(servers, named)
				r.Overlay.Hear(named)
			}
		}
	}
	keepers := keepersAmong(servers, l.ID)
	for _, p := range keepers {
		if k, ok := answered[p.ID]; ok {
			found.keepers = append(found.keepers, k)
		}
	}
	found.own = !r.Leaving.Load() && len(keepers) > 0 && wire.Agreement(r.Identity.ID, l.ID) >= wire.Agreement(keepers[len(keepers)-1].ID, l.ID)
	return found
}

func (r *Repairer) probe(ctx context.Context, to peer.Record, l bucket.Location) (keeper, error) {
	answer, err := r.get(ctx, to, rpc.GetFeedback, l)
	k := keeper{Record: to, nearer: answer.Nearer, holds: answer.Own != nil, lenient: r.Overlay.Caller.Dialects.Of(to.ID).Lenient}
	if err != nil || !k.holds {
		return k, err
	}
	own, err := post.ParseFeedbackBundle(answer.Own)
	if err != nil {
		return k, err
	}
	k.votes = own.Records
	return k, own.VerifyOrigin(r.Overlay.Caller.Rules, l.ID, time.Now())
}

// bundle returns a keeper's own copy, with its header verified.
func (r *Repairer) bundle(ctx context.Context, k keeper, l bucket.Location) (*post.Bundle, error) {
	answer, err := r.get(ctx, k.Record, rpc.GetPostBundle, l)
	if err != nil || answer.Own == nil {
		return nil, cmp.Or(err, errNotResponsible)
	}
	own, err := post.ParseBundle(answer.Own)
	if err != nil {
		return nil, err
	}
	if own.Peer.ID != k.ID {
		return nil, errors.New("it sent another's bundle as its own")
	}
	return own, own.BundleHeader.Verify(r.Overlay.Caller.Rules, l, time.Now())
}

func (r *Repairer) get(ctx context.Context, to peer.Record, kind rpc.Kind, l bucket.Location) (message.GetAnswer, error) {
	// Naming the likely originators spares us their cached copies.
	get := message.Get{Location: l}
	for _, p := range keepersAmong(r.nearest(l.ID), l.ID) {
		get.Held = append(get.Held, p.ID)
	}
	request := rpc.Request{Kind: kind, Payload: get.Bytes(), Limit: rpc.MaxResponse}
	if kind == rpc.GetFeedback {
		request.Limit = post.MaxFeedback*post.FeedbackSize + answerLimit
	}
	return ask(ctx, r, to, request, message.ParseGetAnswer)
}
