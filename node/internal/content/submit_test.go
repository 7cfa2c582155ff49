package content_test

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/content"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestCommitNeedsOurOwnLiveGrant(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		posts := r.write(3)
		leave, err := r.Claim(posts[0], message.Claim{Location: r.home})
		nodetest.Must(t, err)
		wantAbuse(t, r.Commit(posts[1], leave), "not what was claimed")

		forged := leave
		forged.Post = posts[1].ID
		wantAbuse(t, r.Commit(posts[1], forged), "forged token")
		message.SignToken(&forged, r.host.Options.Identity, leave.Peer) // as a signing oracle would
		wantMishap(t, r.Commit(posts[1], forged), "lapsed")

		time.Sleep(6 * time.Minute)
		wantMishap(t, r.Commit(posts[0], leave), "lapsed")
		if own := r.Own(r.home); len(own.Posts) != 0 {
			t.Errorf("stored %v", own.IDs)
		}
	})
}

func TestRepeatedCommitGetsItsReceipt(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		p := r.write(1)[0]
		leave, err := r.Claim(p, message.Claim{Location: r.home})
		nodetest.Must(t, errors.Join(err, r.Commit(p, leave), r.Submit(p, r.home)))
		time.Sleep(time.Hour)
		nodetest.Must(t, r.Commit(p, leave))
		if own := r.Own(r.home); len(own.Posts) != 1 || !bytes.Equal(own.Posts[0], p.Bytes()) || own.Sealed {
			t.Errorf("got %+v", own.BundleHeader)
		}
	})
}

func TestEveryHandlerValidatesItsLocation(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		p := r.write(1)[0]
		for _, change := range []func(*bucket.Location){
			func(l *bucket.Location) { l.Span = 0 },
			func(l *bucket.Location) { l.Start++ },
			func(l *bucket.Location) { *l = bucket.At(bucket.User, alice.ID, bucket.Year, p.Time) },
		} {
			l := r.home
			change(&l)
			l.ID = l.Hash()
			for kind, payload := range map[rpc.Kind][]byte{
				rpc.GetPostBundle:   message.Get{Location: l}.Bytes(),
				rpc.GetFeedback:     message.Get{Location: l}.Bytes(),
				rpc.SubmitPostClaim: message.Claim{Location: l, Head: p.Head()}.Bytes(),
				rpc.SubmitFeedback:  message.Feedback{Location: l, Record: post.MineFeedback(post.FeedbackKey{}, 1)}.Bytes(),
				rpc.HealPostClaim:   message.HealClaim{Location: l}.Bytes(),
			} {
				_, err := r.Call(kind, 5, payload)
				wantMishap(t, err, "bucket")
			}
		}
		nodetest.Must(t, r.Submit(p, bucket.At(bucket.User, alice.ID, bucket.Minute, p.Time)))
	})
}

func TestClaimChecksThePost(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		wantAbuse(t, r.Submit(simtest.Write(t, bob, "not mine", alice.ID), r.home), "does not belong")
		wantAbuse(t, r.Submit(lying(t), r.home), "not what its header declares")

		now := wire.MillisOf(time.Now())
		for _, at := range []time.Duration{-2 * time.Hour, 2 * time.Hour} {
			p, err := alice.Write("wrong clock", []wire.Hash{alice.ID}, now.Add(at))
			nodetest.Must(t, err)
			wantMishap(t, r.Submit(p, bucket.At(bucket.User, alice.ID, bucket.Month, p.Time)), "clock")
		}

		long := simtest.Write(t, alice, strings.Repeat("long ", 10_000))
		_, err := r.host.Server.Handlers[rpc.SubmitPostClaim](t.Context(), &server.Request{
			Bits: long.ClaimBits(r.Caller.Rules, bucket.Month) - 1, Payload: message.Claim{Location: r.home, Head: long.Head()}.Bytes(),
		})
		if _, ok := errors.AsType[server.Abuse](err); !ok {
			t.Errorf("an underpaid claim got %v", err)
		}
	})
}

func TestAnyoneRepliesAndOnlyTheAuthorContinues(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		parent, other := simtest.Write(t, alice, "for bob", bob.ID), r.write(1)[0]
		carol := post.NewAuthor(wire.Hash{3}, wire.Hash{})
		claim := func(author *post.Author, kind bucket.Type, quoted *post.Post) error {
			p := simtest.Write(t, author, "more", parent.ID)
			_, err := r.Claim(p, message.Claim{Location: bucket.At(kind, parent.ID, kind.Spans()[0], p.Time), Parent: quoted.Head()})
			return err
		}
		nodetest.Must(t, errors.Join(claim(carol, bucket.Reply, parent), claim(alice, bucket.Sequel, parent)))
		wantMishap(t, claim(carol, bucket.Reply, other), "lacks the post")
		wantMishap(t, claim(bob, bucket.Sequel, parent), "author")
	})
}

func TestOnlyDistinctLiveClaimsCloseABucket(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		claimAll := func(posts []*post.Post) {
			for _, p := range posts {
				_, err := r.Claim(p, message.Claim{Location: r.home})
				nodetest.Must(t, err)
			}
		}
		claimAll(slices.Repeat(r.write(1), 40))
		claimAll(r.write(29))
		time.Sleep(6 * time.Minute)
		claimAll(r.write(30))
		if r.Own(r.home).Overflowed {
			t.Fatal("overflowed early")
		}
		if err := r.Submit(r.write(1)[0], r.home); !errors.Is(err, simtest.ErrNoToken) {
			t.Errorf("the 31st claim got %v", err)
		}
		if own := r.Own(r.home); !own.Overflowed || !own.Sealed {
			t.Errorf("readers are not sent to the finer buckets: %+v", own.BundleHeader)
		}
	})
}

func TestConcurrentPostsOverflowAndNoneIsLost(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		posts := r.write(60)
		errs := make([]error, len(posts))
		var group sync.WaitGroup
		for i, p := range posts {
			group.Go(func() { errs[i] = r.Submit(p, r.home) })
		}
		group.Wait()
		own := r.Own(r.home)
		for i, p := range posts {
			if slices.Contains(own.IDs, p.ID) != (errs[i] == nil) || errs[i] != nil && !errors.Is(errs[i], simtest.ErrNoToken) {
				t.Errorf("post %d: listed %v after %v", i, slices.Contains(own.IDs, p.ID), errs[i])
			}
		}
		if !own.Overflowed || len(own.Posts) < 21 || len(own.Posts) > 30 {
			t.Errorf("%d posts, overflowed %v", len(own.Posts), own.Overflowed)
		}
	})
}

func TestTimeSealsAndTheHeaderFollowsOurRecord(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		posts := r.write(2)
		minute := bucket.At(bucket.User, alice.ID, bucket.Minute, posts[0].Time)
		nodetest.Must(t, r.Submit(posts[0], minute))
		time.Sleep(3 * time.Minute)
		if err := r.Submit(posts[1], minute); !errors.Is(err, simtest.ErrNoToken) {
			t.Errorf("a late claim got %v", err)
		}
		r.host.Stop()
		r.host.Options.Profile.Address = netip.MustParseAddrPort("10.9.9.9:443")
		r.To = r.net.Start(r.host.Options).Target
		if own := r.Own(minute); !own.Sealed || own.Overflowed || len(own.Posts) != 1 || own.Peer.Address != "10.9.9.9:443" {
			t.Errorf("got %+v", own.BundleHeader)
		}
	})
}

func TestAServerThatIsNotResponsiblePointsOnward(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		posts := r.write(2)
		nodetest.Must(t, r.Submit(posts[0], r.home))
		r.crowd(r.home.ID)
		for _, kind := range []rpc.Kind{rpc.GetPostBundle, rpc.GetFeedback} {
			if answer := r.Get(kind, r.home); answer.Own != nil || len(answer.Nearer) != 3 {
				t.Errorf("%v: got %+v", kind, answer)
			}
		}
		if err := r.Submit(posts[1], r.home); !errors.Is(err, simtest.ErrNoToken) || r.vote(mine(posts[0], 3)) {
			t.Errorf("took a write: %v", err)
		}
	})
}

func TestVisitedPeersAreCappedAndProbed(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		visited := []peer.Record{simtest.NewRecord(simtest.NewIdentity(t), "10.1.0.1:443")} // not there
		for range 11 {
			visited = append(visited, r.net.Start(simtest.Options{}).Overlay.Self.Record())
		}
		simtest.Ask(r.Visitor, rpc.GetPostBundle, 0, message.Get{Location: r.home, Visited: visited}.Bytes(), message.ParseGetAnswer)
		time.Sleep(time.Second)
		if got := r.host.Overlay.Table.Len(); got != 7 {
			t.Errorf("%d peers, want the 7 live ones among the first 8", got)
		}
	})
}

func TestTrendingCountsCommittedLinkedTags(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		for _, c := range []struct {
			author *post.Author
			tag    string
			commit bool
		}{{alice, "Edge", true}, {alice, "edge", true}, {bob, "#EDGE", true}, {bob, "unfinished", false}} {
			p := simtest.Write(t, c.author, `<hashtag hashtag="`+c.tag+`"></hashtag><hashtag hashtag="unlinked">`, bucket.HashtagID(c.tag), bucket.HashtagID("unshown"))
			leave, err := r.Claim(p, message.Claim{Location: simtest.ThisMonth(bucket.User, c.author.ID), Hashtags: []string{c.tag, "unlinked", "unshown"}})
			if nodetest.Must(t, err); c.commit {
				nodetest.Must(t, r.Commit(p, leave))
			}
		}
		want := []content.Trend{{Hashtag: "edge", Count: 2}, {Hashtag: "hashiverse"}, {Hashtag: "news"}}
		if got := r.host.Keeper.Trending.Top(10); !slices.Equal(got, want) {
			t.Errorf("got %v", got)
		}
	})
}

// Whatever a payload holds, the answer is a reply, an error response or a verdict.
func FuzzHandlers(f *testing.F) {
	r := newRig(f)
	p := r.write(1)[0]
	leave, err := r.Claim(p, message.Claim{Location: r.home})
	nodetest.Must(f, err)
	f.Add(uint8(rpc.GetPostBundle), message.Get{Location: r.home}.Bytes())
	f.Add(uint8(rpc.SubmitPostClaim), message.Claim{Location: r.home, Head: p.Head()}.Bytes())
	f.Add(uint8(rpc.SubmitPostCommit), message.Commit{Location: r.home, Token: leave, Post: p.Bytes()}.Bytes())
	f.Add(uint8(rpc.HealPostClaim), message.HealClaim{Location: r.home, Donor: signed(simtest.NewIdentity(f), r.home, p).BundleHeader}.Bytes())
	f.Add(uint8(rpc.HealFeedback), message.HealFeedback{Location: r.home.ID, Records: []post.Feedback{mine(p, 2)}}.Bytes())
	handlers := r.host.Keeper.Handlers()
	f.Fuzz(func(t *testing.T, kind uint8, payload []byte) {
		handler, ok := handlers[rpc.Kind(kind)]
		if !ok {
			return
		}
		_, err := handler(t.Context(), &server.Request{Bits: 255, Payload: payload})
		if _, abuse := errors.AsType[server.Abuse](err); err != nil && !abuse {
			wantMishap(t, err, "")
		}
	})
}
