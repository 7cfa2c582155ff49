package content_test

import (
	"errors"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/content"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestWhatIsTakenDownHasNoWayBack(t *testing.T) {
	for name, id := range map[string]func(*post.Post) wire.Hash{
		"post":   func(p *post.Post) wire.Hash { return p.ID },
		"author": func(p *post.Post) wire.Hash { return p.Author() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, r *rig) {
				p := r.write(1)[0]
				granted, err := r.Claim(p, message.Claim{Location: r.home})
				nodetest.Must(t, err)
				donor := signed(simtest.NewIdentity(t), r.home, p)
				claim := message.HealClaim{Location: r.home, Donor: donor.BundleHeader}
				heal := simtest.Ask(r.Visitor, rpc.HealPostClaim, 0, claim.Bytes(), wire.ParseJSON[message.HealClaimAnswer]).Token
				upload := message.CachePosts{Token: *r.invite(rpc.GetPostBundle), Bundles: [][]byte{donor.Bytes()}}
				accepts := func(kind rpc.Kind, payload []byte) bool {
					return simtest.Ask(r.Visitor, kind, 0, payload, wire.ParseJSON[message.Accepted]).Accepted
				}
				nodetest.Must(t, r.host.Keeper.Store.TakeDown(store.Takedown{ID: id(p)}))

				if err := r.Commit(p, granted); !rpc.IsRefusal(err) {
					t.Errorf("a commit got %v", err)
				}
				if err := r.Submit(p, r.home); !errors.Is(err, simtest.ErrNoToken) {
					t.Errorf("a claim got %v", err)
				}
				commit := message.HealCommit{Token: *heal, Donor: donor.BundleHeader, Posts: p.Bytes()}
				if accepts(rpc.HealPostCommit, commit.Bytes()) || accepts(rpc.CachePostBundle, upload.Bytes()) || len(r.Own(r.home).Posts) > 0 {
					t.Error("a heal or an upload brought it back")
				}
				nodetest.Must(t, r.host.Keeper.Store.Undo(id(p)))
				if !accepts(rpc.CachePostBundle, upload.Bytes()) || r.Submit(p, r.home) != nil {
					t.Error("it is still refused after an undo")
				}
			})
		})
	}
}

func TestWhatIsTakenDownIsNotServedWhileItAwaitsRemoval(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		posts, keeper := r.write(2), r.host.Keeper
		nodetest.Must(t, errors.Join(r.Submit(posts[0], r.home), r.Submit(posts[1], r.home)))
		r.upload(r.invite(rpc.GetPostBundle), signed(simtest.NewIdentity(t), r.home, posts...))
		keeper.Trending.Count("hers", alice.ID)
		keeper.Trending.Count("both", alice.ID)
		keeper.Trending.Count("both", bob.ID)

		nodetest.Must(t, keeper.Store.TakeDown(store.Takedown{ID: posts[0].ID}))
		if served := r.Own(r.home).IDs; len(served) != 1 || served[0] != posts[1].ID {
			t.Errorf("served %v", served)
		}
		nodetest.Must(t, keeper.Store.TakeDown(store.Takedown{ID: alice.ID}))
		keeper.Forget(alice.ID)
		if len(r.Own(r.home).Posts) > 0 || len(r.Get(rpc.GetPostBundle, r.home).Cached) > 0 {
			t.Error("the author's post is served")
		}
		if top := keeper.Trending.Top(2); top[0] != (content.Trend{Hashtag: "both", Count: 1}) || top[1].Count > 0 {
			t.Errorf("%v trend", top)
		}
	})
}
