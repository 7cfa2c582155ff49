package content_test

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/member"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func (r *rig) offer(donor *post.Bundle) *message.HealToken {
	r.T.Helper()
	return simtest.Ask(r.Visitor, rpc.HealPostClaim, 0, message.HealClaim{Location: r.home, Donor: donor.BundleHeader}.Bytes(), wire.ParseJSON[message.HealClaimAnswer]).Token
}

func (r *rig) deliver(leave *message.HealToken, donor *post.Bundle) bool {
	r.T.Helper()
	commit := message.HealCommit{Token: *leave, Donor: donor.BundleHeader}
	for _, id := range leave.Needed {
		commit.Posts = append(commit.Posts, donor.Posts[slices.Index(donor.IDs, id)]...)
	}
	return simtest.Ask(r.Visitor, rpc.HealPostCommit, 0, commit.Bytes(), wire.ParseJSON[message.Accepted]).Accepted
}

func TestHealTakesOnlyMissingSoundPostsAndSealsNoBucketThatIsHeld(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		posts, by := r.write(4), simtest.NewIdentity(t)
		nodetest.Must(t, r.Submit(posts[0], r.home))
		future, err := alice.Write("tomorrow", []wire.Hash{alice.ID}, posts[0].Time.Add(2*time.Hour))
		nodetest.Must(t, err)
		donor := signed(by, r.home, posts[0], lying(t), posts[1], simtest.Write(t, bob, "intruder", alice.ID), future, posts[2])
		donor.IDs[5], donor.Overflowed, donor.Sealed = posts[3].ID, true, true
		resign(donor, by)

		leave := r.offer(donor)
		if len(leave.Needed) != 5 || !r.deliver(leave, donor) {
			t.Fatalf("needed %v", leave.Needed)
		}
		own := r.Own(r.home)
		if !slices.Equal(own.IDs, []wire.Hash{posts[0].ID, posts[1].ID}) || !slices.Equal(own.Healed, own.IDs[1:]) || own.Overflowed || own.Sealed {
			t.Errorf("got %+v", own.BundleHeader)
		}
		if r.offer(signed(by, r.home, posts[:2]...)) != nil {
			t.Error("a complete server asked for posts")
		}
	})
}

func TestHealDeclinesAnUnfitDonor(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		p, by := r.write(1)[0], simtest.NewIdentity(t)
		selfMade := signed(by, r.home, p)
		record := selfMade.Peer
		record.ID[5]++
		selfMade.Sign(by, record, time.Now())
		for name, donor := range map[string]*post.Bundle{"unproven id": selfMade, "repeated id": signed(by, r.home, p, p)} {
			if r.offer(donor) != nil {
				t.Errorf("%s got a token", name)
			}
		}

	})
}

func TestFarOriginatorNeitherHealsNorIsCached(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		sharing := func(bits int) *peer.Identity {
			for {
				if own := simtest.NewIdentity(t); wire.Agreement(own.ID, r.home.ID) == bits {
					return own
				}
			}
		}
		host := r.net.Start(simtest.Options{Config: member.Config{Identity: sharing(3)}})
		r.To = host.Target
		synctest.Wait() // as in bubble
		for range 2 {
			host.Overlay.Table.Confirm(simtest.NewRecord(sharing(3), "10.1.0.1:443"), time.Now())
		}
		p := r.write(1)[0]
		near, far, invite := signed(sharing(1), r.home, p), signed(sharing(0), r.home, p), r.invite(rpc.GetPostBundle)
		if r.offer(far) != nil || r.upload(invite, far) || r.offer(near) == nil || !r.upload(invite, near) {
			t.Error("want a donor two bits farther than us taken, and one three bits farther declined")
		}
	})
}

func TestHealsOverlapAndExpire(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		posts, by := r.write(8), simtest.NewIdentity(t)
		for _, p := range posts[:6] {
			r.offer(signed(by, r.home, p)) // and never delivered
		}
		prompt, late := signed(by, r.home, posts[6]), signed(by, r.home, posts[7])
		first, second := r.offer(prompt), r.offer(late)
		if !r.deliver(first, prompt) {
			t.Error("abandoned heals blocked an honest one")
		}
		if time.Sleep(61 * time.Second); r.deliver(second, late) {
			t.Error("an expired token was honoured")
		}
		second.Needed = append(second.Needed, posts[0].ID)
		_, err := r.Call(rpc.HealPostCommit, 0, message.HealCommit{Token: *second, Donor: late.BundleHeader}.Bytes())
		wantAbuse(t, err, "forged token")
	})
}

func TestHealsAreRateLimited(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		donor, granted := signed(simtest.NewIdentity(t), r.home, r.write(1)...), 0
		claim := &server.Request{Payload: message.HealClaim{Location: r.home, Donor: donor.BundleHeader}.Bytes()}
		for range 2010 {
			answer, err := r.host.Server.Handlers[rpc.HealPostClaim](t.Context(), claim)
			if nodetest.Must(t, err); !bytes.Contains(answer, []byte(`"token":null`)) {
				granted++
			}
		}
		if time.Sleep(time.Second); granted != 2000 || r.offer(donor) == nil {
			t.Errorf("%d heals granted at once", granted)
		}
	})
}

func TestOneCallerCannotTakeEveryHeal(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		donor := signed(simtest.NewIdentity(t), r.home, r.write(1)...)
		granted := func(from string, tries int) (count int) {
			r.Caller.Transport = r.net.From(netip.MustParseAddrPort(from))
			for range tries {
				if r.offer(donor) != nil {
					count++
				}
			}
			return count
		}
		got := []int{granted("[2001:db8::1]:1", 210), granted("[2001:db8:0:7::1]:1", 3), granted("[2001:db8:1::1]:1", 3), granted("192.0.2.1:1", 3)}
		time.Sleep(time.Second)
		if got = append(got, granted("[2001:db8::1]:1", 3)); !slices.Equal(got, []int{200, 0, 3, 3, 2}) {
			t.Errorf("granted %v", got)
		}
	})
}

func TestLargeBundlesHealInPartsUpToTheirLimit(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var posts []*post.Post
		random := nodetest.NewRandom()
		for range 4 {
			posts = append(posts, simtest.Write(t, alice, hex.EncodeToString(random.Bytes(5<<18))))
		}
		donor := signed(simtest.NewIdentity(t), r.home, posts...)
		rounds := 0
		for leave := r.offer(donor); leave != nil && r.deliver(leave, donor); leave = r.offer(donor) {
			rounds++
		}
		if own := r.Own(r.home); rounds != 3 || len(own.Posts) != 3 || !own.Overflowed {
			t.Errorf("%d rounds brought %d posts, overflowed %v", rounds, len(own.Posts), own.Overflowed)
		}
	})
}

// mine returns a record worth exactly that many bits.
func mine(p *post.Post, bits uint8) post.Feedback {
	for {
		if record := post.MineFeedback(post.FeedbackKey{Post: p.ID, Type: 1}, 1); record.Bits == bits {
			return record
		}
	}
}

func (r *rig) vote(record post.Feedback) bool {
	payload := message.Feedback{Location: r.home, Record: record}.Bytes()
	return simtest.Ask(r.Visitor, rpc.SubmitFeedback, post.FeedbackBits(r.Caller.Rules), payload, wire.ParseJSON[message.FeedbackAnswer]).Accepted
}

func (r *rig) votes() []post.Feedback {
	own, err := post.ParseFeedbackBundle(r.Get(rpc.GetFeedback, r.home).Own)
	nodetest.Must(r.T, err)
	nodetest.Must(r.T, own.Verify(r.Caller.Rules, r.home.ID, time.Now()))
	return own.Records
}

func TestConcurrentVotesKeepTheHighestWork(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		posts := r.write(2)
		if r.Get(rpc.GetFeedback, r.home).Own != nil {
			t.Error("signed feedback for an unknown bucket")
		}
		nodetest.Must(t, r.Submit(posts[0], r.home))
		best := mine(posts[0], 8)
		var group sync.WaitGroup
		for i := range uint8(32) {
			record := mine(posts[0], i%8)
			if i == 9 {
				record = best
			}
			group.Go(func() {
				if !r.vote(record) {
					t.Error("a vote was not accepted")
				}
			})
		}
		group.Wait()
		if !r.vote(mine(posts[0], 8)) || r.vote(mine(posts[1], 3)) || !slices.Equal(r.votes(), []post.Feedback{best}) {
			t.Errorf("got %v, want %v", r.votes(), best)
		}
		best.Bits++
		_, err := r.Call(rpc.SubmitFeedback, 5, message.Feedback{Location: r.home, Record: best}.Bytes())
		wantAbuse(t, err, "work that was not done")
	})
}

func TestFeedbackHealSkipsFalseWorkWithoutBlame(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		posts := r.write(2)
		nodetest.Must(t, r.Submit(posts[0], r.home))
		honest, forged := mine(posts[0], 4), mine(posts[0], 2)
		forged.Bits = 255
		heal := message.HealFeedback{Location: r.home.ID, Records: []post.Feedback{forged, honest, mine(posts[1], 4)}}
		answer := simtest.Ask(r.Visitor, rpc.HealFeedback, 0, heal.Bytes(), wire.ParseJSON[message.HealFeedbackAnswer])
		if answer.Accepted != 1 || !slices.Equal(r.votes(), []post.Feedback{honest}) {
			t.Errorf("accepted %d, and holds %v", answer.Accepted, r.votes())
		}
	})
}

// Three records, two for one post, can compress to the size of a feedback header.
func TestHonestHealOfAStatementsSizeIsAnswered(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		nodetest.Must(t, r.Submit(r.write(1)[0], r.home))
		random := nodetest.NewRandom()
		for range 100_000 {
			heal := message.HealFeedback{Location: r.home.ID}
			id := wire.Hash(random.Bytes(32))
			for range 3 {
				copy(id[random.IntN(33):], random.Bytes(32))
				heal.Records = append(heal.Records, post.Feedback{FeedbackKey: post.FeedbackKey{Post: id}, Salt: wire.Salt(random.Bytes(8))})
			}
			if len(wire.Compress(heal.Bytes())) == 136 {
				simtest.Ask(r.Visitor, rpc.HealFeedback, 0, heal.Bytes(), wire.ParseJSON[message.HealFeedbackAnswer])
				return
			}
		}
		t.Error("no payload had the size in question")
	})
}
