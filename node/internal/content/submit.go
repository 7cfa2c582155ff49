package content

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/post/markup"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// maxGrants is how many different posts a location may hold or have promised.
	maxGrants     = 30
	grantLifetime = 5 * time.Minute
)

var (
	errPostTime = &rpc.Failure{Message: "the post's time is too far from this server's clock"}
	errBadPost  = server.Abuse("post does not belong in its bucket")
)

func (k *Keeper) claim(c *call, asked message.Claim) (answer message.ClaimAnswer, err error) {
	p, err := k.checkClaim(c, asked)
	if err != nil {
		return answer, err
	}
	var responsible bool
	if answer.Nearer, responsible = k.nearest(c, asked.Location.ID); !responsible || k.DiskFull() || k.Store.Barred(p.ID, p.Author()) {
		return answer, nil
	}
	granted, err := k.grant(c, asked.Location, p.ID)
	if granted {
		answer.Token = &message.ClaimToken{Grant: message.Grant{Location: asked.Location}, Post: p.ID}
		message.SignToken(answer.Token, k.Identity, c.self)
	}
	return answer, err
}

func (k *Keeper) checkClaim(c *call, asked message.Claim) (*post.Post, error) {
	if err := k.checkLocation(asked.Location); err != nil {
		return nil, err
	}
	// The cheapest claim must be paid for before any key is derived.
	if err := c.Demand(new(post.Header).LeastClaimBits(k.Rules, asked.Location.Span)); err != nil {
		return nil, err
	}
	head, err := post.ParseHead(asked.Head)
	if err != nil {
		return nil, server.Malformed(c.Kind)
	}
	p, err := k.open(c, head, asked.Location)
	if err != nil {
		return nil, err
	}
	if err := c.Demand(p.LeastClaimBits(k.Rules, asked.Location.Span)); err != nil {
		return nil, err
	}
	if p.Time < wire.MillisOf(c.now).Add(-k.Rules.FutureLimit) {
		return nil, errPostTime
	}
	return p, checkParent(asked, p)
}

func (k *Keeper) open(c *call, sealed *post.Sealed, location bucket.Location) (*post.Post, error) {
	p, err := sealed.OpenIn(location, wire.MillisOf(c.now).Add(k.Rules.FutureLimit))
	if errors.Is(err, post.ErrFuture) {
		return nil, errPostTime
	}
	if err != nil {
		return nil, errBadPost
	}
	return p, nil
}

// checkParent blames no one: the parent comes from the post's HTML, which its
// author can get wrong.
func checkParent(asked message.Claim, p *post.Post) error {
	if asked.Location.Type != bucket.Reply && asked.Location.Type != bucket.Sequel {
		return nil
	}
	parent, err := post.ParseHead(asked.Parent)
	if err != nil || parent.ID != asked.Location.Base {
		return &rpc.Failure{Message: "the claim lacks the post that it follows"}
	}
	if asked.Location.Type == bucket.Reply {
		return nil // anyone may reply, and a stranger's id does not open the parent
	}
	if opened, err := parent.Open(p.Author()); err != nil || opened.Author() != p.Author() {
		return &rpc.Failure{Message: "only a post's author may continue it"}
	}
	return nil
}

// grant promises a post its place. When the places run out, posters move to a
// finer bucket, so the location must overflow for readers to follow them.
func (k *Keeper) grant(c *call, location bucket.Location, id wire.Hash) (bool, error) {
	index, err := k.Store.Index(location.ID)
	switch {
	case err != nil:
		return false, err
	case slices.Contains(index.IDs, id):
		return true, nil // its commit will only fetch the receipt again
	case index.Overflowed || location.Elapsed(wire.MillisOf(c.now)):
		return false, nil
	}
	taken := len(index.IDs)
	granted := k.grants.put(location.ID, id, c.now, func(others []lease) bool {
		for _, other := range others {
			if !slices.Contains(index.IDs, other.key) {
				taken++
			}
		}
		return taken < maxGrants
	})
	if taken >= maxGrants {
		if err := k.Store.Overflow(location, c.now); !k.noRoom(err) {
			return false, err
		}
	}
	return granted, nil
}

func (k *Keeper) commit(c *call, asked message.Commit) (answer message.CommitAnswer, err error) {
	if err := k.checkToken(c, &asked.Token); err != nil {
		return answer, err
	}
	sealed, err := post.Parse(asked.Post)
	if err != nil || sealed.ID != asked.Token.Post || asked.Location != asked.Token.Location {
		return answer, server.Abuse("commit is not what was claimed")
	}
	index, err := k.Store.Index(asked.Location.ID)
	if err != nil {
		return answer, err
	}
	if !slices.Contains(index.IDs, sealed.ID) {
		if err := k.storeGranted(c, asked.Location, sealed); err != nil {
			return answer, err
		}
	}
	answer.Token = message.CommitToken{Grant: message.Grant{Location: asked.Location}, Post: sealed.ID}
	message.SignToken(&answer.Token, k.Identity, c.self)
	return answer, nil
}

func (k *Keeper) storeGranted(c *call, location bucket.Location, sealed *post.Sealed) error {
	if !k.grants.holds(location.ID, sealed.ID, c.now) {
		return &rpc.Failure{Message: "the claim has lapsed"}
	}
	p, err := k.open(c, sealed, location)
	if err != nil {
		return err
	}
	html, err := p.HTML()
	if err != nil {
		return server.Abuse("post's body is not what its header declares")
	}
	added, err := k.Store.Append(location, []store.Post{{Bytes: sealed.Bytes(), Author: p.Author(), Time: p.Time}}, c.now)
	if added == 0 && k.Store.Barred(p.ID, p.Author()) {
		return &rpc.Failure{Message: "this server does not carry the post"}
	}
	if k.noRoom(err) {
		return &rpc.Failure{Message: "no room for the post"}
	}
	if err != nil {
		return err
	}
	// Only in the author's own bucket, so that each post counts once.
	if location.Type == bucket.User {
		k.countHashtags(p, html)
	}
	return nil
}

// countHashtags counts the tags that a post both shows and links. Its claim lists
// them too, but keeping that list would let claims without a post fill memory.
func (k *Keeper) countHashtags(p *post.Post, html string) {
	for tag := range markup.Hashtags(html) {
		if len(tag) <= maxTagLength && slices.Contains(p.Links, bucket.HashtagID(tag)) {
			k.Trending.Count(bucket.Lower(strings.TrimPrefix(tag, "#")), p.Author())
		}
	}
}
