package content_test

import (
	"encoding/hex"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/cache"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// invite reads until the server asks for an upload.
func (r *rig) invite(kind rpc.Kind) *message.CacheToken {
	for range 10 {
		if invite := r.Get(kind, r.home).Token; invite != nil {
			nodetest.Must(r.T, message.VerifyToken(invite, r.To.ID, r.Caller.Rules, time.Now()))
			return invite
		}
	}
	r.T.Fatal("no token after ten reads")
	return nil
}

func (r *rig) upload(invite *message.CacheToken, bundles ...*post.Bundle) bool {
	r.T.Helper()
	upload := message.CachePosts{Token: *invite}
	for _, b := range bundles {
		upload.Bundles = append(upload.Bundles, b.Bytes())
	}
	return simtest.Ask(r.Visitor, rpc.CachePostBundle, 0, upload.Bytes(), wire.ParseJSON[message.Accepted]).Accepted
}

func (r *rig) uploadFeedback(invite *message.CacheToken, b post.FeedbackBundle) bool {
	r.T.Helper()
	return simtest.Ask(r.Visitor, rpc.CacheFeedback, 0, message.CacheFeedback{Token: *invite, Bundle: b.Bytes()}.Bytes(), wire.ParseJSON[message.Accepted]).Accepted
}

func TestUnfitUploadsAreDeclinedWithoutBlame(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		p, by := r.write(1)[0], simtest.NewIdentity(t)
		nodetest.Must(t, r.Submit(p, r.home))
		impostor := signed(by, r.home, p)
		record := impostor.Peer
		record.ID[5]++
		impostor.Sign(by, record, time.Now())
		unfit := []*post.Bundle{
			signed(by, r.home), r.Own(r.home), impostor,
			signed(by, bucket.At(bucket.User, alice.ID, bucket.Day, p.Time), p),
			signed(by, r.home, simtest.Write(t, bob, "intruder", alice.ID)),
		}
		invite := r.invite(rpc.GetPostBundle)
		if r.upload(invite, unfit...) || !r.upload(invite, append(unfit, signed(by, r.home, p))...) {
			t.Error("want the sound bundle alone accepted")
		}
		if cached := r.Get(rpc.GetPostBundle, r.home).Cached; len(cached) != 1 {
			t.Errorf("%d bundles cached", len(cached))
		}
		invite.Expires++
		_, err := r.Call(rpc.CachePostBundle, 0, message.CachePosts{Token: *invite}.Bytes())
		wantAbuse(t, err, "forged token")
	})
}

func TestFalselySealedCopyGoesStaleAndIsAskedForAgain(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		liar, honest := simtest.NewIdentity(t), simtest.NewIdentity(t)
		open, full := signed(liar, r.home, r.write(1)...), signed(honest, r.home, r.write(21)...)
		open.Sealed, full.Sealed = true, true
		resign(open, liar)
		resign(full, honest)
		r.upload(r.invite(rpc.GetPostBundle), open, full)
		for elapsed := 40 * time.Second; elapsed < 7*time.Minute; elapsed += 40 * time.Second {
			time.Sleep(40 * time.Second)
			answer := r.Get(rpc.GetPostBundle, r.home)
			if held := answer.Token.Held; slices.Contains(held, liar.ID) != (elapsed < 5*time.Minute) ||
				!slices.Contains(held, honest.ID) || len(answer.Cached) != len(held)-1 {
				t.Errorf("after %v: %d cached, and the token lists %v", elapsed, len(answer.Cached), held)
			}
		}
	})
}

func TestFeedbackCacheHoldsSeveralOriginators(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		record := mine(r.write(1)[0], 3)
		sign := func(records ...post.Feedback) post.FeedbackBundle {
			by, b := simtest.NewIdentity(t), post.FeedbackBundle{FeedbackHeader: post.FeedbackHeader{Location: r.home.ID}, Records: records}
			b.Sign(by, simtest.NewRecord(by, "10.1.0.1:443"), time.Now())
			return b
		}
		forPosts := r.invite(rpc.GetPostBundle)
		time.Sleep(time.Second)
		invite, merged, forged := r.invite(rpc.GetFeedback), sign(), record
		merged.Records = append(merged.Records, record)
		forged.Bits++
		if r.uploadFeedback(forPosts, sign(record)) || r.uploadFeedback(invite, merged) || r.uploadFeedback(invite, sign(forged)) {
			t.Error("accepted the other cache's token, a merge or false work")
		}
		for i := range 4 {
			if r.uploadFeedback(invite, sign(record)) != (i < 3) {
				t.Errorf("a token is good for five uploads; this was number %d", i+3)
			}
		}
		if cached := r.Get(rpc.GetFeedback, r.home).Cached; len(cached) != 3 {
			t.Errorf("%d bundles cached", len(cached))
		}
	})
}

func TestCachedBundlesThatDoNotFitAreLeftOut(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		nodetest.Must(t, r.Submit(simtest.Write(t, alice, hex.EncodeToString(nodetest.NewRandom().Bytes(1<<19))), r.home))
		for i := range byte(5) {
			r.host.Keeper.PostCache.Put(r.home.ID, cache.Copy{Originator: wire.Hash{i}, Sealed: true, Bytes: make([]byte, 4<<20)})
		}
		if answer := r.Get(rpc.GetPostBundle, r.home); len(answer.Cached) != 3 || answer.Own == nil {
			t.Errorf("%d bundles cached", len(answer.Cached))
		}
	})
}
