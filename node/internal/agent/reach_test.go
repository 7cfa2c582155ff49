package agent

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post/posttest"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Servers that have yet to hear of nearer ones answer for a bucket that is not theirs.
func TestStandInsDoNotEndAWalk(t *testing.T) {
	simulate(t, 12, func(r *rig) {
		var tag string
		var hosts []*simtest.Host // farthest first
		nearness := func(h *simtest.Host) int { return wire.Agreement(h.Target.ID, tagged(tag).ID) }
		for tag == "" || nearness(hosts[2]) == nearness(hosts[9]) {
			tag += "x"
			hosts = slices.SortedFunc(slices.Values(r.hosts), func(a, b *simtest.Host) int { return nearness(a) - nearness(b) })
		}
		r.post(r.agent(), "#"+tag)

		// Each stand-in names the next, and only the last knows the responsible servers.
		standIns, reader := hosts[:3], r.agent()
		r.alterGets(rpc.GetPostBundle, func(h *simtest.Host, answer *message.GetAnswer) {
			i := slices.Index(standIns, h)
			if i < 0 {
				return
			}
			empty := posttest.Bundle(tagged(tag))
			empty.Sign(h.Options.Identity, h.Overlay.Self.Record(), time.Now())
			if answer.Own = empty.Bytes(); i < 2 {
				answer.Nearer = []peer.Record{standIns[i+1].Overlay.Self.Record()}
			}
		})
		reader.roster.Offer(standIns[0].Overlay.Self.Record())
		r.want(r.read(reader, tagged(tag)), "#"+tag)
	})
}

// A new client may first meet a server that ties with the keepers, and holds nothing.
func TestEveryKeeperIsAsked(t *testing.T) {
	simulate(t, 0, func(r *rig) {
		l := tagged("x")
		for len(r.hosts) < 4 {
			if own := simtest.NewIdentity(r); wire.Agreement(own.ID, l.ID) == 0 {
				r.hosts = append(r.hosts, r.net.Start(simtest.Options{Config: member.Config{Seeds: r.seeds(), Identity: own, NoRepair: true}}))
			}
		}
		time.Sleep(3 * time.Minute)
		reader := r.agent()
		lowest := slices.MinFunc(r.hosts, func(a, b *simtest.Host) int { return bytes.Compare(a.Target.ID[:], b.Target.ID[:]) })
		reader.roster.Offer(lowest.Overlay.Self.Record())
		must(reader.open(r.Context(), l, straight))
		r.equal("fetches", r.count(rpc.GetPostBundle), 4)
	})
}

func TestDeadEndDrawsFreshPeers(t *testing.T) {
	simulate(t, 2, func(r *rig) {
		r.post(r.agent(), "#x")
		deadEnd, everywhere := r.hosts[1], false
		r.alterGets(rpc.GetPostBundle, func(h *simtest.Host, answer *message.GetAnswer) {
			if h == deadEnd || everywhere {
				*answer = message.GetAnswer{}
			}
		})
		reader := r.agent()
		reader.roster.Offer(deadEnd.Overlay.Self.Record())
		r.want(r.read(reader, tagged("x")), "#x")

		everywhere = true
		r.count(rpc.Bootstrap)
		if _, err := reader.open(r.Context(), tagged("y"), straight); err == nil {
			r.Error("read a bucket that no server answers for")
		}
		r.equal("fresh samples", r.count(rpc.Bootstrap), maxWalks-1)
	})
}

func TestReplayedBundlesCannotHideNewerPosts(t *testing.T) {
	simulate(t, 3, func(r *rig) {
		r.post(r.agent(), "#x old")
		var recorded [][]byte
		r.alterGets(rpc.GetPostBundle, func(_ *simtest.Host, answer *message.GetAnswer) { recorded = append(recorded, answer.Own) })
		r.read(r.agent(), tagged("x"))
		r.tamper = nil
		time.Sleep(2 * time.Hour)
		r.post(r.agent(), "#x new")

		replayed := false
		r.alterGets(rpc.GetPostBundle, func(_ *simtest.Host, answer *message.GetAnswer) {
			if !replayed {
				answer.Own, answer.Cached, replayed = nil, recorded, true
			}
		})
		r.want(r.read(r.agent(), tagged("x")), "#x new", "#x old")
	})
}
