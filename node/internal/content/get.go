package content

import (
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/cache"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// maxVisited is how many of a get's peers are considered. A walk visits about seven.
	maxVisited = 8
	// bundleRoom leaves the rest of a response for its peers and token.
	bundleRoom = rpc.MaxResponsePayload - 256<<10
)

// answerHead is an answer without our own bundle, which follows as the request's Tail.
type answerHead struct{ message.GetAnswer }

func (a answerHead) Bytes() []byte { return a.Head() }

func (k *Keeper) getPosts(c *call, asked message.Get) (answerHead, error) {
	return k.get(c, asked, k.PostCache, k.ownPosts)
}

func (k *Keeper) getFeedback(c *call, asked message.Get) (answerHead, error) {
	return k.get(c, asked, k.FeedbackCache, k.ownFeedback)
}

func (k *Keeper) get(
	c *call, asked message.Get, cache *cache.Cache, own func(*call, bucket.Location) ([]byte, error),
) (answer answerHead, err error) {
	if err := k.checkLocation(asked.Location); err != nil {
		return answer, err
	}
	for _, record := range asked.Visited[:min(len(asked.Visited), maxVisited)] {
		k.Hear(record)
	}
	var responsible bool
	if answer.Nearer, responsible = k.nearest(c, asked.Location.ID); responsible {
		current := bundleVersion{c.now.Unix(), k.Store.Revision(), c.self.SignedAt}
		answer.Own, err = k.recent.get(current, ownKey{c.Kind, asked.Location.ID}, func() ([]byte, error) { return own(c, asked.Location) })
		if err != nil {
			return answer, err
		}
		c.Tail = answer.Own
		if k.Leaving() {
			// Another node's repair must not drop its copy because we still have one.
			answer.Nearer = slices.DeleteFunc(answer.Nearer, func(r peer.Record) bool { return r.ID == c.self.ID })
		}
	} else if c.Kind == rpc.GetFeedback && k.Table.Has(c.Stamp.Sponsor) {
		// A server's repair takes us for a keeper, so it may have seen one of these go.
		for _, nearer := range answer.Nearer[:bucket.Copies] {
			k.Doubt(nearer.ID)
		}
	}

	cached, invite := cache.Get(asked.Location.ID, asked.Held)
	answer.Cached = fitting(cached, bundleRoom-len(answer.Own))
	if invite != nil {
		// Listing ourselves saves the reader from sending our own bundle back.
		answer.Token = &message.CacheToken{
			Grant: message.Grant{Location: asked.Location}, Expires: invite.Expires, Held: append(invite.Fresh, c.self.ID),
		}
		message.SignToken(answer.Token, k.Identity, c.self)
	}
	return answer, nil
}

func fitting(bundles [][]byte, room int) (fit [][]byte) {
	for _, b := range bundles {
		if len(b) <= room {
			fit, room = append(fit, b), room-len(b)
		}
	}
	return fit
}

// ownPosts builds the header from what is stored, so its flags and its Peer are never out of date.
func (k *Keeper) ownPosts(c *call, location bucket.Location) ([]byte, error) {
	stored, err := k.Store.Bundle(location.ID, c.now)
	if err != nil {
		return nil, err
	}
	return Sign(location, stored, k.Identity, c.self, c.now).Bytes(), nil
}

// Sign makes stored posts into the signer's bundle.
func Sign(l bucket.Location, stored store.Bundle, signer *peer.Identity, self peer.Record, now time.Time) *post.Bundle {
	own := &post.Bundle{BundleHeader: post.BundleHeader{
		Location: l.ID, Overflowed: stored.Overflowed, Sealed: stored.Overflowed || l.Elapsed(wire.MillisOf(now)),
	}}
	for _, p := range stored.Posts {
		own.Add(p.Bytes, p.Healed)
	}
	own.Sign(signer, self, now)
	return own
}

func (k *Keeper) ownFeedback(c *call, location bucket.Location) ([]byte, error) {
	records, held, err := k.Store.Feedback(location.ID)
	if err != nil || !held {
		return nil, err
	}
	own := post.FeedbackBundle{FeedbackHeader: post.FeedbackHeader{Location: location.ID}, Records: records}
	own.Sign(k.Identity, c.self, c.now)
	return own.Bytes(), nil
}
