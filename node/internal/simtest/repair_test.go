package simtest

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/repair"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// publish fills that many buckets or more.
func (w *world) publish(count int) (posts []published) {
	for len(posts) < count {
		words := []string{"a post"}
		for range 9 {
			tag, _ := w.tag(func(bucket.Location) bool { return true })
			words = append(words, tag)
		}
		posts = append(posts, w.post(w.anyClient(), strings.Join(words, " "))...)
	}
	return posts
}

func (w *world) keepers(l bucket.Location) []host { return w.responsible(l)[:copies] }

// short counts the posts that some keeper lacks.
func (w *world) short(posts []published) (count int) {
	for _, p := range posts {
		if len(w.holders(w.keepers(p.location), p)) < copies {
			count++
		}
	}
	return count
}

func (w *world) drain(h host) repair.Progress {
	for h.Repair.Drain(); !h.Repair.Progress().Done; {
		time.Sleep(time.Second)
	}
	return h.Repair.Progress()
}

// sharing draws an identity that shares just that many leading bits with a location.
func (w *world) sharing(l bucket.Location, bits int) *peer.Identity {
	for {
		if own := w.identity(); wire.Agreement(own.ID, l.ID) == bits {
			return own
		}
	}
}

// count returns the number of calls of a kind that reach a host from now on.
func (w *world) count(kind rpc.Kind, h host) func() int {
	before := h.Stats.Total(kind)
	return func() int { return int(h.Stats.Total(kind) - before) }
}

func TestPostsAndVotesOutliveEveryNodeUnread(t *testing.T) {
	for name, leave := range map[string]func(*world, host){
		"killed": func(w *world, h host) {
			w.kill(h)
			time.Sleep(20 * time.Second)
		},
		"drained": func(w *world, h host) {
			if p := w.drain(h); p.Placed != p.Buckets || p.Copies != copies {
				w.Errorf("a drain ended with %+v", p)
			}
			w.kill(h)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 6, Options{}, func(w *world) {
				posts := w.publish(20)
				voted, vote := posts[0].location, voteWorth(post.FeedbackKey{Post: posts[0].id, Type: 1}, 3)
				w.vote(w.keepers(voted)[0], voted, vote)
				time.Sleep(2 * time.Minute) // for the sweep to pass it on
				for range 3 {
					for range 2 {
						leave(w, w.hosts[0])
					}
					w.grow(2)
					time.Sleep(30 * time.Second)
					w.equal("posts that a keeper lacks", w.short(posts), 0)
				}
				for _, h := range w.keepers(voted) {
					if votes, _, err := h.Keeper.Store.Feedback(voted.ID); err != nil || !slices.Equal(votes, []post.Feedback{vote}) {
						w.Errorf("a keeper has the votes %v, %v", votes, err)
					}
				}
			})
		})
	}
}

func TestGrowthMovesBucketsWithin30Seconds(t *testing.T) {
	simulate(t, 4, Options{}, func(w *world) {
		posts := w.publish(60)
		for range 10 {
			w.start(w.identity())
		}
		time.Sleep(30 * time.Second)
		w.equal("posts that a keeper lacks", w.short(posts), 0)
		for _, p := range posts {
			w.equal("copies on hosts that are not responsible", len(w.holders(w.hosts, p))-len(w.holders(w.responsible(p.location), p)), 0)
		}
	})
}

// lone returns a post on the only host, which shares no bit with its bucket.
func (w *world) lone(texts ...string) (published, host) {
	tag, l := w.tag(func(l bucket.Location) bool { return wire.Agreement(l.ID, w.hosts[0].Target.ID) == 0 })
	var p published
	for _, text := range append(texts, "hello") {
		p = w.post(w.anyClient(), tag+" "+text)[1]
	}
	return published{p.id, l}, w.hosts[0]
}

// surround starts three hosts that near the bucket, which know each other before the first hears of them.
func (w *world) surround(l bucket.Location, bits int, prepare func(host)) []host {
	first := w.hosts[0]
	w.net.Partition(func(from, _ netip.AddrPort) bool { return from != first.Target.Address })
	for range copies {
		prepare(w.start(w.sharing(l, bits)))
	}
	for _, a := range w.hosts {
		for _, b := range w.hosts {
			if a != b {
				a.Overlay.Table.Confirm(b.Overlay.Self.Record(), time.Now())
			}
		}
	}
	w.net.Partition(nil)
	time.Sleep(time.Minute)
	return w.hosts[1:]
}

func TestAFarDonorPaysOurNodes(t *testing.T) {
	simulate(t, 1, Options{}, func(w *world) {
		p, donor := w.lone(slices.Repeat([]string{"more"}, 17)...)
		w.options.NoRepair = true
		keepers := w.surround(p.location, 3, func(host) {})
		w.equal("keepers with the last post", len(w.holders(keepers, p)), copies)
		w.equal("copies left on the donor", len(w.holders([]host{donor}, p)), 0)
	})
}

func TestAFarDonorOffersOnlyToStockServersThatTakeIt(t *testing.T) {
	for name, c := range map[string]struct {
		version       rpc.Version
		refuses       bool
		claims, holds int
	}{
		"1.0.8":                     {rpc.V1, false, copies, 0},
		"newer":                     {rpc.V2, true, 0, 1},
		"newer, in the old version": {rpc.V1, true, copies, 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, Options{}, func(w *world) {
				p, donor := w.lone()
				w.options = Options{Config: member.Config{Version: c.version, NoRepair: true}, Stock: true}
				var claims atomic.Int64
				w.surround(p.location, 3, func(h host) {
					onClaim(h, p.location, func(asked *server.Request) ([]byte, error) {
						if claims.Add(1); c.refuses {
							return nil, &rpc.Failure{Message: "too far"}
						}
						asked.Bits = 255 // 1.0.8 takes any donor, as our nodes do one that has paid
						return nil, nil
					})
				})
				time.Sleep(2 * time.Minute)
				w.equal("copies left on the donor", len(w.holders([]host{donor}, p)), c.holds)
				if left := w.drain(donor).Unplaced; c.refuses != slices.ContainsFunc(left, func(u repair.Unplaced) bool {
					return u.Location == p.location && strings.Contains(u.Cause.Error(), "from this far")
				}) {
					w.Errorf("a drain left %v", left)
				}
				w.equal("claims", int(claims.Load()), c.claims)
			})
		})
	}
}

// onClaim lets a function answer the heal claims for a bucket, or pass them on by returning nothing.
func onClaim(h host, l bucket.Location, first func(*server.Request) ([]byte, error)) {
	usual := h.Server.Handlers[rpc.HealPostClaim]
	h.Server.Handlers[rpc.HealPostClaim] = func(ctx context.Context, asked *server.Request) ([]byte, error) {
		if strings.Contains(string(asked.Payload), l.ID.String()) {
			if answer, err := first(asked); answer != nil || err != nil {
				return answer, err
			}
		}
		return usual(ctx, asked)
	}
}

func TestAKeeperCanWasteOnlySoMuchWork(t *testing.T) {
	simulate(t, 1, Options{}, func(w *world) {
		p, donor := w.lone(slices.Repeat([]string{"more"}, 17)...)
		w.options.NoRepair = true
		var claims atomic.Int64
		keepers := w.surround(p.location, 3, func(h host) {
			if len(w.hosts) == 2 {
				onClaim(h, p.location, func(*server.Request) ([]byte, error) {
					claims.Add(1)
					return message.HealClaimAnswer{Needed: wire.IDs{p.id}}.Bytes(), nil
				})
			}
		})
		for range 60 {
			donor.Repair.Offer(p.location.ID) // as after each change of peers
			time.Sleep(time.Second)
		}
		// Each is for 16 posts: 256 at once, and then one every 4 s.
		if got := claims.Load(); got < 16 || got > (256+2*15)/16 {
			w.Errorf("%d paid claims in 2 min", got)
		}
		w.equal("honest keepers with the post", len(w.holders(keepers, p)), 2)
	})
}

func TestAKeeperWithHugeAnswersGetsAQuarterOfTheBudget(t *testing.T) {
	simulate(t, 1, Options{}, func(w *world) {
		posts, donor := w.publish(60), w.hosts[0]
		w.options.NoRepair = true
		hostile := w.start(w.identity())
		hostile.Server.Handlers[rpc.GetFeedback] = func(context.Context, *server.Request) ([]byte, error) {
			return message.GetAnswer{Cached: [][]byte{make([]byte, 2<<20)}}.Bytes(), nil
		}
		time.Sleep(30 * time.Second)
		honest := w.start(w.identity())
		time.Sleep(30 * time.Second)
		// 16 MiB at once and 15 in a minute, and the answers that were under way.
		if got := donor.Repair.Stats.Bytes.Load() >> 20; got < 16 || got > 16+15+10 {
			w.Errorf("repair moved %d MiB in a minute", got)
		}
		for _, p := range posts {
			w.equal("copies on the honest keeper", len(w.holders([]host{honest}, p)), 1)
		}
	})
}

func TestASlowKeeperDelaysNoOther(t *testing.T) {
	for name, stock := range map[string]bool{"stock": true, "late answers": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, Options{}, func(w *world) {
				posts := w.publish(40)
				w.options.NoRepair, w.options.Stock = true, stock
				slow := w.start(w.identity())
				w.net.Watch(func(_, to netip.AddrPort, request []byte, _ *server.Outcome) {
					if !stock && to == slow.Target.Address && rpc.Kind(request[2]) == rpc.HealPostClaim {
						time.Sleep(10 * time.Second)
					}
				})
				time.Sleep(20 * time.Second)
				w.options.Stock = false
				quick := w.start(w.identity())
				time.Sleep(10 * time.Second)
				lacking := func(h host) int {
					return len(slices.DeleteFunc(slices.Clone(posts), func(p published) bool { return len(w.holders([]host{h}, p)) > 0 }))
				}
				if lacking(quick) > 1 || lacking(slow) < 20 {
					w.Errorf("after 10 s the quick keeper lacks %d posts, and the slow one %d", lacking(quick), lacking(slow))
				}
				time.Sleep(8 * time.Minute)
				w.equal("posts that a keeper lacks in the end", w.short(posts), 0)
				w.net.Watch(nil)
			})
		})
	}
}

func TestTheMarkOfOverflowMovesWithASmallBucket(t *testing.T) {
	simulate(t, 1, Options{}, func(w *world) {
		p, donor := w.lone()
		nodetest.Must(w, donor.Keeper.Store.Overflow(p.location, time.Now()))
		w.equal("keepers with the mark", w.marked(w.surround(p.location, 1, func(host) {}), p.location), copies)
		w.equal("copies left on the donor", len(w.holders([]host{donor}, p)), 0)
	})
}

func (w *world) marked(among []host, l bucket.Location) (count int) {
	for _, h := range among {
		index, err := h.Keeper.Store.Index(l.ID)
		if nodetest.Must(w, err); index.Overflowed {
			count++
		}
	}
	return count
}

func TestKeepersAtOneAddressTakeNoBucketAway(t *testing.T) {
	simulate(t, 1, Options{}, func(w *world) {
		p, donor := w.lone()
		w.options.Profile.Address = netip.MustParseAddrPort("10.9.9.9:1000")
		keepers := w.surround(p.location, 1, func(h host) {
			w.options.Profile.Address = netip.AddrPortFrom(h.Target.Address.Addr(), h.Target.Address.Port()+1)
		})
		w.equal("keepers with the post", len(w.holders(keepers, p)), copies)
		w.equal("copies left on the donor", len(w.holders([]host{donor}, p)), 1)
	})
}

func expand(request []byte) string {
	payload, _ := wire.Expand(request[rpc.HeaderSize:], rpc.MaxRequestPayload)
	return string(payload)
}

func TestAKeeperThatKeepsNothingCostsTwoCopiesADayAndNoPost(t *testing.T) {
	simulate(t, 1, Options{Config: member.Config{Round: time.Hour, Tick: 10 * time.Minute}}, func(w *world) {
		p, donor := w.lone()
		var commits atomic.Int64
		var greedy atomic.Pointer[Host]
		w.net.Watch(func(_, to netip.AddrPort, request []byte, _ *server.Outcome) {
			if h := greedy.Load(); h != nil && to == h.Target.Address && rpc.Kind(request[2]) == rpc.HealPostCommit && strings.Contains(expand(request), p.location.ID.String()) {
				commits.Add(1)
			}
		})
		w.options.NoRepair = true
		keepers := w.surround(p.location, 1, func(h host) {
			if greedy.CompareAndSwap(nil, h) {
				nodetest.Must(w, h.Keeper.Store.SetQuota(1))
			}
		})
		time.Sleep(23 * time.Hour)
		w.equal("commits to the keeper that keeps nothing", int(commits.Load()), 2)
		w.equal("copies on the donor while two keepers have it", len(w.holders([]host{donor}, p)), 1)

		nodetest.Must(w, greedy.Load().Keeper.Store.SetQuota(quota))
		time.Sleep(3 * time.Hour)
		w.equal("keepers with the post the next day", len(w.holders(keepers, p)), copies)
		w.equal("copies on the donor then", len(w.holders([]host{donor}, p)), 0)
	})
}

func TestALargeBucketMovesInPartsAtAStockServersPace(t *testing.T) {
	simulate(t, 1, Options{}, func(w *world) {
		// The third overflows the bucket, which then holds more than one commit can.
		large := func() string { return base64.StdEncoding.EncodeToString(w.dice.Bytes(1_100_000)) }
		tag, l := w.tag(func(bucket.Location) bool { return true })
		author := w.anyClient()
		var posts []published
		for range 3 {
			posts = append(posts, w.post(author, tag+" "+large())[1])
		}
		posts = append(posts, w.publish(20)...)
		if index, _ := w.hosts[0].Keeper.Store.Index(l.ID); index.Bytes <= rpc.MaxPayload {
			w.Fatalf("the bucket has only %d bytes", index.Bytes)
		}

		var mu sync.Mutex
		score, worst, at := 0.0, 0.0, time.Now()
		w.net.Watch(func(from, _ netip.AddrPort, request []byte, outcome *server.Outcome) {
			mu.Lock()
			defer mu.Unlock()
			if from == w.hosts[0].Target.Address {
				score, at = max(0, score-time.Since(at).Seconds()/2)+1, time.Now()
				if worst = max(worst, score); outcome.Status != http.StatusOK || rpc.Kind(outcome.Envelope[0][2]) == rpc.Error {
					w.Errorf("%v was refused", rpc.Kind(request[2]))
				}
			}
		})
		w.options.Stock, w.options.NoRepair = true, true
		late := w.start(w.identity())
		time.Sleep(5 * time.Minute)
		w.net.Watch(nil)
		for _, p := range posts {
			w.equal("copies on the stock server", len(w.holders([]host{late}, p)), 1)
		}
		if mu.Lock(); worst >= 15 {
			w.Errorf("our score reached %.1f", worst)
		}
		mu.Unlock()
	})
}

func TestRepairDoesNotUndoTheQuota(t *testing.T) {
	simulate(t, 3, Options{}, func(w *world) {
		old := w.publish(10)
		time.Sleep(2 * time.Minute)
		recent, small := w.publish(10), w.hosts[0].Keeper.Store
		time.Sleep(2 * time.Minute)
		usage, err := small.Usage()
		nodetest.Must(w, errors.Join(err, small.SetQuota(usage.Bytes*11/20)))
		time.Sleep(4 * time.Minute)
		w.equal("recent posts that a keeper lacks", w.short(recent), 0)
		if short := w.short(old); short < 9 || small.Evicted().Locations > 10 {
			w.Errorf("%d old posts are gone, after %d evictions", short, small.Evicted().Locations)
		}
	})
}

// busy returns an author's 30 posts, and the month that they overflowed, on hosts that do not keep the rest.
func (w *world) busy() (tag string, month bucket.Location, finer []published) {
	for {
		tag, l := w.tag(w.untied)
		week := bucket.At(l.Type, l.Base, bucket.Week, wire.MillisOf(time.Now()))
		if slices.ContainsFunc(w.keepers(week), func(h host) bool { return slices.Contains(w.keepers(l), h) }) {
			continue
		}
		author := w.anyClient()
		for i := range 30 {
			if p := w.post(author, fmt.Sprint(tag, " post ", i))[1]; p.location != l {
				finer = append(finer, p)
			}
		}
		return tag, l, finer
	}
}

func TestALostParentIsRefilledForStockReaders(t *testing.T) {
	simulate(t, 12, Options{}, func(w *world) {
		_, month, finer := w.busy()
		w.kill(w.keepers(month)...)
		// The finer bucket's nearest keeper comes back as a stock server, so the next must act.
		nearest := w.keepers(finer[0].location)[0]
		w.kill(nearest)
		nearest.Options.Stock, nearest.Options.NoRepair = true, true
		w.hosts = append(w.hosts, w.net.Start(nearest.Options))
		time.Sleep(5 * time.Minute)
		w.equal("keepers of the month with the mark", w.marked(w.keepers(month), month), copies)
		for _, p := range finer {
			w.equal("keepers of the month that show a finer post", len(w.holders(w.keepers(month), published{p.id, month})), copies)
		}
	})
}

func TestAStoreOfFormat1IsHandedOverOnceATimelineIsNamed(t *testing.T) {
	simulate(t, 0, Options{}, func(w *world) {
		time.Sleep(time.Until(nodetest.FormatsWritten))
		w.options.Dir = filepath.Dir(nodetest.Stored(t, 1, "store.db.gz"))
		old := w.start(w.identity())
		w.options.Dir = ""
		late := w.start(w.identity())
		time.Sleep(time.Minute)
		w.equal("buckets without a timeline", int(old.Repair.Locator.Unlocated()), 2)

		// One read of the hashtag opens a post, which names its author's timeline.
		w.read(w.client(old), ThisMonth(bucket.Hashtag, bucket.HashtagID("fixture")))
		time.Sleep(time.Minute)
		w.equal("buckets without a timeline after a read", int(old.Repair.Locator.Unlocated()), 0)
		if usage, err := late.Keeper.Store.Usage(); err != nil || usage != (store.Usage{Bytes: 3583, Locations: 2, Posts: 3, Feedback: 1}) {
			w.Errorf("the late node has %+v, %v", usage, err)
		}
	})
}

func TestADrainedNodeTakesNoPostUntilItRejoins(t *testing.T) {
	simulate(t, 4, Options{}, func(w *world) {
		leaving := w.hosts[0]
		tag, l := w.tag(func(l bucket.Location) bool { return w.keepers(l)[0] == leaving })
		w.drain(leaving)
		answer := Visitor{T: w, Caller: w.net.Caller(), To: leaving.Target}.Get(rpc.GetPostBundle, l)
		if answer.Own == nil || slices.ContainsFunc(answer.Nearer, func(r peer.Record) bool { return r.ID == leaving.Target.ID }) {
			w.Error("a drained node should serve its copy, and not name itself as a keeper")
		}
		time.Sleep(15 * time.Minute)
		w.hosts = w.hosts[1:]
		p := w.post(w.anyClient(), tag)[1]
		w.equal("copies on the others", len(w.holders(w.hosts, p)), copies)
		w.equal("copies on the drained node", len(w.holders([]host{leaving}, p)), 0)

		leaving.Repair.Rejoin()
		w.hosts = append(w.hosts, leaving)
		time.Sleep(time.Minute)
		w.equal("keepers with the post", len(w.holders(w.keepers(l), p)), copies)
	})
}

func TestNewerStockServersGetVersion2AndNoAnnounceV1(t *testing.T) {
	simulate(t, 1, Options{Config: member.Config{Version: rpc.V2}, Stock: true}, func(w *world) {
		newer := w.hosts[0]
		announces := w.count(rpc.AnnounceV1, newer)
		w.options = Options{}
		ours := w.start(w.identity())
		time.Sleep(10 * time.Minute)
		w.equal("AnnounceV1 calls", announces(), 0)
		w.equal("peers", ours.Overlay.Table.Len(), 1)
		for sponsor, want := range map[wire.Hash]rpc.Version{newer.Target.ID: rpc.V2, {}: rpc.V1} {
			caller := w.net.Caller()
			caller.Sponsor = sponsor
			reply, err := caller.Call(w.Context(), ours.Target, rpc.Request{Kind: rpc.Ping, Limit: rpc.MaxResponse})
			nodetest.Must(w, err)
			w.equal("response version", int(reply.Version), int(want))
		}
	})
}
