package content

import (
	"math/bits"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	healLifetime = time.Minute
	healsAtOnce  = 4
)

// HealRoom is what one commit holds of posts, beside its token and a header that lists that many.
func HealRoom(listed int) int { return rpc.MaxPayload - 6<<10 - 256*listed }

// FarHealBits is the work on a claim for that many posts by a donor that is far from the bucket.
// It is what posting them would cost, so distance is no way to post for free.
func FarHealBits(rules wire.Rules, posts int) uint8 {
	return new(post.Header).ClaimBits(rules, bucket.Month) + uint8(bits.Len(uint(posts-1)))
}

// healClaim declines a bad donor without blame: stock clients check less than we do.
func (k *Keeper) healClaim(c *call, asked message.HealClaim) (answer message.HealClaimAnswer, err error) {
	if err := k.checkLocation(asked.Location); err != nil {
		return answer, err
	}
	location := asked.Location.ID
	if _, responsible := k.nearest(c, location); !responsible || asked.Donor.Verify(k.Rules, asked.Location, c.now) != nil {
		return answer, nil //nolint:nilerr // An empty answer declines.
	}
	// A network that has grown leaves buckets on servers that are now far from them.
	paid := c.Stamp.Sponsor == asked.Donor.Peer.ID && c.Bits >= FarHealBits(k.Rules, len(asked.Donor.IDs))
	if !paid && !k.couldHold(c, location, asked.Donor.Peer.ID) {
		return answer, nil
	}
	index, err := k.Store.Index(location)
	if err != nil {
		return answer, err
	}
	grant := message.HealToken{Grant: message.Grant{Location: asked.Location}, Donor: asked.Donor.Signature, Needed: k.needed(index, &asked.Donor)}
	if len(grant.Needed) == 0 || k.DiskFull() || !k.healRate.allow(c.From, c.now) {
		// A list with no token tells a donor to come back.
		return message.HealClaimAnswer{Needed: grant.Needed}, nil
	}
	message.SignToken(&grant, k.Identity, c.self)
	k.heals.put(location, wire.Sum(grant.Preimage()), c.now, nil)
	return message.HealClaimAnswer{Needed: grant.Needed, Token: &grant}, nil
}

// needed picks the donor's posts that we lack, as far as they fit one commit
// and the location. The next reader brings the rest.
func (k *Keeper) needed(index store.Index, donor *post.BundleHeader) (ids []wire.Hash) {
	room := int64(min(HealRoom(len(donor.IDs)), store.MaxBytes-index.Bytes))
	for i, id := range donor.IDs {
		length := int64(donor.Lengths[i])
		if !slices.Contains(index.IDs, id) && !k.Store.Barred(id) && length <= room && len(index.IDs)+len(ids) < store.MaxPosts {
			ids, room = append(ids, id), room-length
		}
	}
	return ids
}

func (k *Keeper) healCommit(c *call, asked message.HealCommit) (answer message.Accepted, err error) {
	if err := k.checkToken(c, &asked.Token); err != nil {
		return answer, err
	}
	location, ids := asked.Token.Location, asked.Token.Needed
	posts, err := asked.Donor.Split(ids, asked.Posts)
	if err != nil || asked.Donor.Signature != asked.Token.Donor {
		return answer, server.Abuse("heal is not what was claimed")
	}
	if !k.heals.end(location.ID, wire.Sum(asked.Token.Preimage()), c.now) || asked.Donor.Verify(k.Rules, location, c.now) != nil {
		return answer, nil //nolint:nilerr // An empty answer declines.
	}

	// One bad post, which a laxer server let in, does not hold up the others.
	latest := min(asked.Donor.Time, wire.MillisOf(c.now)).Add(k.Rules.FutureLimit)
	var sound []store.Post
	var newest wire.Millis
	for i, encoded := range posts {
		if p, ok := Open(encoded, location, latest); ok && p.ID == ids[i] {
			sound, newest = append(sound, store.Post{Bytes: encoded, Healed: true, Author: p.Author(), Time: p.Time}), max(newest, p.Time)
		}
	}
	// Repair is no sign of interest, and must not bring back what the quota evicted at the cost of newer posts.
	used := time.UnixMilli(int64(min(newest, wire.MillisOf(c.now))))
	if k.PostCache.Wanted(location.ID) {
		used = c.now
	}
	before, err := k.Store.Index(location.ID)
	if err != nil {
		return answer, err
	}
	added, err := k.Store.Append(location, sound, used)
	// The mark moves with a bucket, but no donor can seal one that we already hold.
	if added > 0 && asked.Donor.Overflowed && !before.Held {
		err = k.Store.Overflow(location, used)
	}
	if k.noRoom(err) {
		return answer, nil
	}
	k.Healed.Posts.Add(int64(added))
	return message.Accepted{Accepted: added > 0}, err
}

// Open opens a post, if all of it is sound and it belongs in the location.
func Open(encoded []byte, location bucket.Location, latest wire.Millis) (p *post.Post, sound bool) {
	sealed, err := post.Parse(encoded)
	if err == nil {
		p, err = sealed.OpenIn(location, latest)
	}
	if err == nil {
		_, err = p.HTML()
	}
	return p, err == nil
}
