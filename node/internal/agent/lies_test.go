package agent

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/post/markup"
	"github.com/hv-edge/hv-edge/node/internal/post/posttest"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// alterGets changes each answer to a Get of that kind.
func (r *rig) alterGets(kind rpc.Kind, alter func(*simtest.Host, *message.GetAnswer)) {
	r.tamper = func(h *simtest.Host, k rpc.Kind, payload []byte) []byte {
		if k != kind {
			return payload
		}
		answer := must(message.ParseGetAnswer(payload))
		alter(h, &answer)
		return answer.Bytes()
	}
}

// alterOwn has the first server change its own bundle, and sign it again.
func (r *rig) alterOwn(alter func(*post.Bundle)) {
	r.alterGets(rpc.GetPostBundle, func(h *simtest.Host, answer *message.GetAnswer) {
		if h == r.hosts[0] {
			b := must(post.ParseBundle(answer.Own))
			alter(b)
			b.Sign(h.Options.Identity, b.Peer, time.Now())
			answer.Own = b.Bytes()
		}
	})
}

func TestForgedPostsAreNeitherShownNorSpread(t *testing.T) {
	simulate(t, 3, func(r *rig) {
		_, placements := r.post(r.agent(), "real")
		l := placements[0].Location
		r.alterOwn(func(b *post.Bundle) { b.Add(posttest.Post(r, posttest.Bob, l, "forged").Bytes(), true) })
		r.want(r.read(r.agent(), l), "real")
		r.equal("heals", r.count(rpc.HealPostClaim), 0)
	})
}

func TestSequelsByOthersAndProfilesAreHidden(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		alice := r.agent()
		parent, own := r.post(alice, "parent")
		_, _, err := alice.Post(r.Context(), `{"meta":"MetaPostV1"}`)
		nodetest.Must(r, err)
		r.want(r.read(r.agent(), own[0].Location), "parent")

		_, placements, err := alice.Post(r.Context(), quoting("sequel", parent))
		nodetest.Must(r, err)
		l := placements[1].Location
		r.alterOwn(func(b *post.Bundle) {
			b.Add(posttest.Post(r, posttest.Bob, l, quoting("sequel", parent)).Bytes(), true)
		})
		r.equal("sequels", len(r.read(r.agent(), l)), 1)
	})
}

func TestServerWithABadBundleIsDropped(t *testing.T) {
	simulate(t, 3, func(r *rig) {
		r.post(r.agent(), "#x")
		r.alterOwn(func(b *post.Bundle) { b.Location[0]++ })
		reader := r.agent()
		r.want(r.read(reader, tagged("x")), "#x")
		r.equal("peers", len(reader.roster.Peers()), 2)
	})
}

func TestEmptyOrForgedCachedBundlesCannotHidePosts(t *testing.T) {
	simulate(t, 3, func(r *rig) {
		r.post(r.agent(), "#x")
		l, lied := tagged("x"), false
		r.alterGets(rpc.GetPostBundle, func(_ *simtest.Host, answer *message.GetAnswer) {
			for _, h := range r.hosts {
				empty, forged := posttest.Bundle(l), posttest.Bundle(l, posttest.Post(r, posttest.Bob, l, "unsigned"))
				empty.Sign(h.Options.Identity, simtest.NewRecord(h.Options.Identity, "10.1.1.1:1"), time.Now())
				forged.Peer, forged.Count, forged.Time = empty.Peer, 1, empty.Time
				answer.Cached = slices.Concat([][]byte{empty.Bytes()}, answer.Cached, [][]byte{forged.Bytes()})
			}
			if !lied {
				answer.Own, lied = nil, true
			}
		})
		r.want(r.read(r.agent(), l), "#x")
	})
}

func TestEndlessOverflowEndsARead(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		l := tagged("x")
		time.Sleep(6 * time.Hour)
		r.alterOwn(func(b *post.Bundle) { b.Overflowed = true })
		for _, err := range r.agent().Read(r.Context(), l.Type, l.Base, time.UnixMilli(int64(l.Start))) {
			if err == nil || !strings.Contains(err.Error(), "stopped after") {
				r.Errorf("got %v", err)
			}
		}
		r.equal("fetches", r.count(rpc.GetPostBundle), maxEmpty+1)
	})
}

// readYear returns a year's posts and errors, as text.
func (r *rig) readYear(l bucket.Location) (found []string) {
	for entry, err := range r.agent().Read(r.Context(), l.Type, l.Base, time.Now().AddDate(-1, 0, 0)) {
		if err != nil {
			found = append(found, err.Error())
		} else {
			found = append(found, markup.Text(entry.HTML))
		}
	}
	return found
}

// withhold makes every server deny that it holds the buckets that match.
func (r *rig) withhold(match func(location wire.Hash) bool) {
	r.tamper = func(_ *simtest.Host, kind rpc.Kind, payload []byte) []byte {
		if kind != rpc.GetPostBundle {
			return payload
		}
		answer := must(message.ParseGetAnswer(payload))
		if match(must(post.ParseBundle(answer.Own)).Location) {
			answer.Own = nil
		}
		return answer.Bytes()
	}
}

func TestReadGoesOnPastABadBucket(t *testing.T) {
	simulate(t, 0, func(r *rig) {
		time.Sleep(28*24*time.Hour - time.Hour)
		r.grow(1)
		r.post(r.agent(), "old #x")
		time.Sleep(2 * time.Hour)
		bad := tagged("x")
		r.withhold(func(location wire.Hash) bool { return location == bad.ID })
		if found := r.readYear(bad); len(found) != 2 || !strings.Contains(found[0], "posts from "+minute(bad.Start)) || found[1] != "old #x" {
			r.Errorf("got %q", found)
		}
	})
}

func TestReadGivesUpOnALostNetwork(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		r.withhold(func(wire.Hash) bool { return true })
		if found := r.readYear(tagged("x")); len(found) != maxUnread+1 || !strings.Contains(found[maxUnread], "stopped after") {
			r.Errorf("with no bucket served, got %q", found)
		}
		r.hosts[0].Stop()
		if found := r.readYear(tagged("x")); len(found) != 1 || !strings.Contains(found[0], errNoBootstrap.Error()) {
			r.Errorf("with no server, got %q", found)
		}
	})
}

func TestRefusedPostIsNotHiddenInAFinerBucket(t *testing.T) {
	for kind, lie := range map[rpc.Kind]func([]byte) []byte{
		rpc.SubmitPostClaim: func([]byte) []byte { return message.ClaimAnswer{}.Bytes() },
		rpc.SubmitPostCommit: func(payload []byte) []byte {
			answer := must(wire.ParseJSON[message.CommitAnswer](payload))
			answer.Token.Signature[0]++
			return answer.Bytes()
		},
	} {
		simulate(t, 1, func(r *rig) {
			r.tamper = func(_ *simtest.Host, k rpc.Kind, payload []byte) []byte {
				if k == rpc.SubmitPostClaim {
					r.equal("span claimed", int(must(wire.ParseJSON[message.ClaimAnswer](payload)).Token.Location.Span), int(bucket.Month))
				}
				if k == kind {
					return lie(payload)
				}
				return payload
			}
			if _, _, err := r.agent().Post(r.Context(), "lost"); err == nil {
				r.Errorf("%v: posted", kind)
			}
		})
	}
}

func TestForgedFeedbackIsNeitherCountedNorSpread(t *testing.T) {
	simulate(t, 2, func(r *rig) {
		p, _ := r.post(r.agent(), "#x")
		key := post.FeedbackKey{Post: p.ID, Type: 1}
		must(r.agent().React(r.Context(), tagged("x"), key))
		r.alterGets(rpc.GetFeedback, func(h *simtest.Host, answer *message.GetAnswer) {
			if b := must(post.ParseFeedbackBundle(answer.Own)); h == r.hosts[0] {
				b.Records[0].Bits = 255
				b.Sign(h.Options.Identity, b.Peer, time.Now())
				answer.Own = b.Bytes()
			}
		})
		if best := must(r.agent().Feedback(r.Context(), tagged("x"))); len(best) != 1 || !best[key].Valid() {
			r.Errorf("got %v", best)
		}
		r.equal("heals", r.count(rpc.HealFeedback), 0)
	})
}

func TestUploadsNeedALiveTokenAndSomethingToGive(t *testing.T) {
	for _, c := range []struct {
		tag     string
		life    time.Duration
		uploads int
	}{{"x", tokenLife, 1}, {"x", tokenMargin, 0}, {"empty", tokenLife, 0}} {
		simulate(t, 2, func(r *rig) {
			p, _ := r.post(r.agent(), "#x")
			must(r.agent().React(r.Context(), tagged("x"), post.FeedbackKey{Post: p.ID}))
			l, reader := tagged(c.tag), r.agent()
			invite := func(h *simtest.Host, answer *message.GetAnswer) {
				if h == r.hosts[0] {
					answer.Token = &message.CacheToken{Grant: message.Grant{Location: l}, Expires: wire.MillisOf(time.Now().Add(c.life))}
					message.SignToken(answer.Token, h.Options.Identity, simtest.NewRecord(h.Options.Identity, "10.1.1.1:1"))
				}
			}
			r.alterGets(rpc.GetPostBundle, invite)
			r.read(reader, l)
			r.equal("post uploads", r.count(rpc.CachePostBundle), c.uploads)
			r.alterGets(rpc.GetFeedback, invite)
			must(reader.Feedback(r.Context(), l))
			r.equal("feedback uploads", r.count(rpc.CacheFeedback), c.uploads)
		})
	}
}

func TestLargeUploadsAreSplit(t *testing.T) {
	h := &lookup[*post.Bundle]{kind: rpc.GetPostBundle}
	large := make([]byte, 3<<20)
	if requests := h.uploads(invitation{token: new(message.CacheToken)}, [][]byte{large, {1}, large}, 4<<20); len(requests) != 2 {
		t.Errorf("%d requests", len(requests))
	}
}

func TestFarOriginatorsDoNotEndAWalk(t *testing.T) {
	simulate(t, 3, func(r *rig) {
		a := r.agent()
		nodetest.Must(r, a.join(r.Context()))
		// The location lies beside three servers that the roster knows.
		h := &lookup[*post.Bundle]{Agent: a}
		for a.roster.Frontier(h.location.ID) <= bucket.OriginSlack {
			a.roster.Offer(simtest.NewRecord(simtest.NewIdentity(r), "10.1.1.1:1"))
		}
		from := a.roster.Peers()[0]
		h.keep(&replica[*post.Bundle]{origin: wire.Hash{0x80}}, from)
		r.equal("counted of a far originator", len(h.origins), 0)
		for range 2 {
			h.keep(&replica[*post.Bundle]{origin: wire.Hash{31: 1}}, from)
		}
		r.equal("counted of a near one, sent twice", len(h.origins), 1)
	})
}
