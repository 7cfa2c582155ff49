package content

import (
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

	// healRoom leaves the rest of a commit for its token and the donor's header.
	healRoom = rpc.MaxRequestPayload - 128<<10
)

// healClaim declines a bad donor without blame: stock clients check less than we do.
func (k *Keeper) healClaim(c *call, asked message.HealClaim) (answer message.HealClaimAnswer, err error) {
	if err := checkLocation(asked.Location); err != nil {
		return answer, err
	}
	location := asked.Location.ID
	if _, responsible := k.nearest(c, location); !responsible || k.DiskFull() || !k.trusts(c, asked.Location, &asked.Donor) {
		return answer, nil
	}
	index, err := k.Store.Index(location)
	if err != nil {
		return answer, err
	}
	grant := message.HealToken{Grant: message.Grant{Location: asked.Location}, Donor: asked.Donor.Signature, Needed: needed(index, &asked.Donor)}
	if len(grant.Needed) == 0 || !k.healRate.allow(c.From, c.now) {
		return answer, nil
	}
	message.SignToken(&grant, k.Identity, c.self)
	k.heals.put(location, wire.Sum(grant.Preimage()), c.now, nil)
	return message.HealClaimAnswer{Needed: grant.Needed, Token: &grant}, nil
}

// trusts reports whether a header is sound, and from a server near its location.
func (k *Keeper) trusts(c *call, location bucket.Location, header *post.BundleHeader) bool {
	return k.couldHold(c, location.ID, header.Peer.ID) && header.Verify(k.Rules, location, c.now) == nil
}

// needed picks the donor's posts that we lack, as far as they fit one commit
// and the location. The next reader brings the rest.
func needed(index store.Index, donor *post.BundleHeader) (ids []wire.Hash) {
	room := int64(min(healRoom, store.MaxBytes-index.Bytes))
	for i, id := range donor.IDs {
		length := int64(donor.Lengths[i])
		if !slices.Contains(index.IDs, id) && length <= room && len(index.IDs)+len(ids) < store.MaxPosts {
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
	if !k.heals.end(location.ID, wire.Sum(asked.Token.Preimage()), c.now) || !k.trusts(c, location, &asked.Donor) {
		return answer, nil
	}

	// One bad post, which a laxer server let in, does not hold up the others.
	latest := min(asked.Donor.Time, wire.MillisOf(c.now)).Add(k.Rules.FutureLimit)
	var sound []store.Post
	for i, encoded := range posts {
		if isSound(encoded, ids[i], location, latest) {
			sound = append(sound, store.Post{Bytes: encoded, Healed: true})
		}
	}
	added, err := k.Store.Append(location.ID, sound, c.now)
	if k.noRoom(err) {
		return answer, nil
	}
	return message.Accepted{Accepted: added > 0}, err
}

func isSound(encoded []byte, id wire.Hash, location bucket.Location, latest wire.Millis) bool {
	sealed, err := post.Parse(encoded)
	if err != nil || sealed.ID != id {
		return false
	}
	p, err := sealed.OpenIn(location, latest)
	if err == nil {
		_, err = p.HTML()
	}
	return err == nil
}
