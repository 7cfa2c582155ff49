package content_test

import (
	"encoding/hex"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/bundle"
	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/demand"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/feedback"
	"github.com/hv-edge/hv-edge/node/internal/membertest"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/token"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// invite reads until the server asks for an upload.
func (r *rig) invite(kind envelope.Kind) *token.Cache {
	for range 10 {
		if invite := r.Get(kind, r.home).Token; invite != nil {
			nodetest.Must(r.T, token.Verify(invite, r.To.ID, r.Caller.Rules, time.Now()))
			return invite
		}
	}
	r.T.Fatal("no token after ten reads")
	return nil
}

func (r *rig) upload(invite *token.Cache, bundles ...*bundle.Bundle) bool {
	r.T.Helper()
	upload := message.CachePosts{Token: *invite}
	for _, b := range bundles {
		upload.Bundles = append(upload.Bundles, b.Bytes())
	}
	return membertest.Ask(r.Visitor, envelope.CachePostBundle, 0, upload.Bytes(), codec.ParseJSON[message.Accepted]).Accepted
}

func (r *rig) uploadFeedback(invite *token.Cache, b feedback.Bundle) bool {
	r.T.Helper()
	return membertest.Ask(r.Visitor, envelope.CacheFeedback, 0, message.CacheFeedback{Token: *invite, Bundle: b.Bytes()}.Bytes(), codec.ParseJSON[message.Accepted]).Accepted
}

func TestUnfitUploadsAreDeclinedWithoutBlame(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		p, by := r.write(1)[0], membertest.NewIdentity(t)
		nodetest.Must(t, r.Submit(p, r.home))
		impostor := signed(by, r.home, p)
		record := impostor.Peer
		record.ID[5]++
		impostor.Sign(by, record, time.Now())
		unfit := []*bundle.Bundle{
			signed(by, r.home), r.Own(r.home), impostor,
			signed(by, bucket.At(bucket.User, alice.ID, bucket.Day, p.Time), p),
			signed(by, r.home, membertest.Write(t, bob, "intruder", alice.ID)),
		}
		invite := r.invite(envelope.GetPostBundle)
		if r.upload(invite, unfit...) || !r.upload(invite, append(unfit, signed(by, r.home, p))...) {
			t.Error("want the sound bundle alone accepted")
		}
		if cached := r.Get(envelope.GetPostBundle, r.home).Cached; len(cached) != 1 {
			t.Errorf("%d bundles cached", len(cached))
		}
		invite.Expires++
		_, err := r.Call(envelope.CachePostBundle, 0, message.CachePosts{Token: *invite}.Bytes())
		wantAbuse(t, err, "forged token")
	})
}

func TestFalselySealedCopyGoesStaleAndIsAskedForAgain(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		liar, honest := membertest.NewIdentity(t), membertest.NewIdentity(t)
		open, full := signed(liar, r.home, r.write(1)...), signed(honest, r.home, r.write(21)...)
		open.Sealed, full.Sealed = true, true
		resign(open, liar)
		resign(full, honest)
		r.upload(r.invite(envelope.GetPostBundle), open, full)
		for elapsed := 40 * time.Second; elapsed < 7*time.Minute; elapsed += 40 * time.Second {
			time.Sleep(40 * time.Second)
			answer := r.Get(envelope.GetPostBundle, r.home)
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
		sign := func(records ...feedback.Record) feedback.Bundle {
			by, b := membertest.NewIdentity(t), feedback.Bundle{Header: feedback.Header{Location: r.home.ID}, Records: records}
			b.Sign(by, membertest.NewRecord(by, "10.1.0.1:443"), time.Now())
			return b
		}
		forPosts := r.invite(envelope.GetPostBundle)
		time.Sleep(time.Second)
		invite, merged, forged := r.invite(envelope.GetFeedback), sign(), record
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
		if cached := r.Get(envelope.GetFeedback, r.home).Cached; len(cached) != 3 {
			t.Errorf("%d bundles cached", len(cached))
		}
	})
}

func TestCachedBundlesThatDoNotFitAreLeftOut(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		nodetest.Must(t, r.Submit(membertest.Write(t, alice, hex.EncodeToString(nodetest.NewRandom().Bytes(1<<19))), r.home))
		for i := range byte(5) {
			r.host.Keeper.PostCache.Put(r.home.ID, demand.Copy{Originator: wire.Hash{i}, Sealed: true, Bytes: make([]byte, 4<<20)})
		}
		if answer := r.Get(envelope.GetPostBundle, r.home); len(answer.Cached) != 3 || answer.Own == nil {
			t.Errorf("%d bundles cached", len(answer.Cached))
		}
	})
}
