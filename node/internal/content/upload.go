package content

import (
	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/cache"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// maxOffered is how many of an upload's bundles are looked at. A stock client
// can hold two from one originator.
const maxOffered = 2 * cache.MaxOriginators

// cachePosts skips unfit bundles without blame. Stock clients upload all that
// they collected: empty bundles, unverified ones, and our own.
func (k *Keeper) cachePosts(c *call, asked message.CachePosts) (answer message.Accepted, err error) {
	location := asked.Token.Location
	if err := k.checkToken(c, &asked.Token); err != nil || !k.PostCache.Redeem(location.ID, asked.Token.Expires) {
		return answer, err
	}
	for _, encoded := range asked.Bundles[:min(len(asked.Bundles), maxOffered)] {
		b, err := post.ParseBundle(encoded)
		if err != nil || len(b.Posts) == 0 || !k.worthCaching(c, location.ID, b.Peer.ID) {
			continue
		}
		if ids, sound := k.postsAndAuthors(c, location, b); sound {
			offered := cache.Copy{Originator: b.Peer.ID, Signed: b.Time, Sealed: isSealed(b, location), Bytes: b.Bytes()}
			answer.Accepted = k.cacheUnlessBarred(location.ID, offered, ids) || answer.Accepted
		}
	}
	return answer, nil
}

// postsAndAuthors verifies a bundle, and lists the ids by which its posts can be taken down.
func (k *Keeper) postsAndAuthors(c *call, location bucket.Location, b *post.Bundle) (ids []wire.Hash, sound bool) {
	if b.BundleHeader.Verify(k.Rules, location, c.now) != nil {
		return nil, false
	}
	for i := range b.Posts {
		p, err := b.Open(i, k.Rules, location)
		if err != nil {
			return nil, false
		}
		ids = append(ids, p.ID, p.Author())
	}
	return ids, true
}

// cacheUnlessBarred refuses a bundle for one post that is taken down, since it is signed as a whole.
func (k *Keeper) cacheUnlessBarred(location wire.Hash, offered cache.Copy, ids []wire.Hash) bool {
	k.forgetting.RLock()
	defer k.forgetting.RUnlock()
	return !k.Store.Barred(ids...) && k.PostCache.Put(location, offered)
}

// Forget drops what memory holds of a post or an author that the store has barred.
// Cached bundles are sealed under their timelines' ids, so all go. Demand brings the others back.
func (k *Keeper) Forget(id wire.Hash) {
	k.forgetting.Lock()
	defer k.forgetting.Unlock()
	k.PostCache.Clear()
	k.Trending.forget(id)
}

// isSealed believes the flag only where the bundle itself shows the cause.
func isSealed(b *post.Bundle, location bucket.Location) bool {
	return b.Sealed && (location.Elapsed(b.Time) || len(b.Posts) > store.OverflowPosts)
}

// cacheFeedback does likewise. A stock client's upload is a merge that seldom matches its header.
func (k *Keeper) cacheFeedback(c *call, asked message.CacheFeedback) (answer message.Accepted, err error) {
	location := asked.Token.Location.ID
	if err := k.checkToken(c, &asked.Token); err != nil || !k.FeedbackCache.Redeem(location, asked.Token.Expires) {
		return answer, err
	}
	b, err := post.ParseFeedbackBundle(asked.Bundle)
	if err == nil && k.worthCaching(c, location, b.Peer.ID) && b.Verify(k.Rules, location, c.now) == nil {
		answer.Accepted = k.FeedbackCache.Put(location, cache.Copy{Originator: b.Peer.ID, Signed: b.Time, Bytes: b.Bytes()})
	}
	return answer, nil
}

// worthCaching leaves out our own bundle, of which the store has a fresher copy.
func (k *Keeper) worthCaching(c *call, location, originator wire.Hash) bool {
	return originator != c.self.ID && k.couldHold(c, location, originator)
}
