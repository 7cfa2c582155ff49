package repair

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/content"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/store"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// maxSends is how many times its own size a bucket may cost us, for one server in a day.
	maxSends = 2
	// farBatch keeps the work on one far claim to seconds.
	farBatch = 16
	// parentTicks is how many ticks pass between two checks of one parent.
	parentTicks = 12
)

// Why a bucket is not placed. The texts are for operators.
var (
	errUnlocated      = errors.New("its timeline is not known")
	errAlone          = errors.New("no other server is known")
	errTooFar         = errors.New("a stock keeper takes no heal from this far")
	errUnreachable    = errors.New("a keeper does not answer")
	errNotResponsible = errors.New("a keeper does not yet take it for its own")
	errDeclined       = errors.New("a keeper declines it")
)

// isLasting reports whether trying again soon is pointless.
func isLasting(err error) bool {
	return errors.Is(err, errUnlocated) || errors.Is(err, errAlone) || errors.Is(err, errTooFar)
}

type delivery struct{ to, location wire.Hash }

// offer brings a bucket's keepers up to date, and counts the other servers that then have it.
// A bucket that is no longer ours is dropped once three of them, at three addresses, have signed for all of it.
func (r *Repairer) offer(ctx context.Context, id wire.Hash, skip ...wire.Hash) (copies int, err error) {
	c, err := r.contents(id)
	switch {
	case err != nil || len(c.Posts) == 0:
		return 0, err
	case c.Location.Span == 0:
		return 0, errUnlocated
	}
	r.Stats.Offers.Add(1)
	found := r.find(ctx, c.Location, skip...)
	if len(found.keepers) == 0 {
		return 0, cmp.Or(found.missed, errAlone)
	}
	var lasting error
	for _, k := range found.keepers {
		failure := r.give(ctx, k, c, !found.own)
		if failure == nil {
			copies++
		} else if failure = fmt.Errorf("%v: %w", k.Address, failure); isLasting(failure) {
			lasting = failure
		} else {
			err = failure
		}
	}
	if r.Leaving.Load() && copies == bucket.Copies {
		return copies, nil
	}
	if err = cmp.Or(err, found.missed, lasting); err != nil || found.own || copies < bucket.Copies || !apart(found.keepers) {
		return copies, err
	}
	released, err := r.Store.Release(c)
	if !released {
		return copies, cmp.Or(err, errors.New("it has changed meanwhile"))
	}
	r.Stats.Released.Add(1)
	return copies, nil
}

// contents leaves out what is taken down, and has yet to be removed.
func (r *Repairer) contents(id wire.Hash) (store.Contents, error) {
	c, err := r.Store.Contents(id)
	c.Posts = r.Store.WithoutBarred(c.Posts)
	return c, err
}

// give sends a keeper what it lacks. If proof is wanted, only its signed bundle will do.
func (r *Repairer) give(ctx context.Context, k keeper, c store.Contents, proof bool) error {
	if !slices.ContainsFunc(k.nearer, func(p peer.Record) bool { return p.ID == k.ID }) {
		return errNotResponsible
	}
	far, lacks := r.isFar(k, c.Location.ID), c.Posts
	check := func() error {
		held, err := r.bundle(ctx, k, c.Location)
		if err == nil {
			lacks = slices.DeleteFunc(slices.Clone(c.Posts), func(p store.Post) bool {
				return slices.ContainsFunc(held.Posts, func(theirs []byte) bool { return bytes.Equal(theirs, p.Bytes) })
			})
		}
		return err
	}
	if k.holds && (proof || far) {
		if err := check(); err != nil {
			return err
		}
	}
	if len(lacks) > 0 {
		offered := c.Posts
		if far {
			offered = lacks
		}
		sent, err := r.givePosts(ctx, k, c, offered)
		if err != nil {
			return err
		}
		// A stock server answers alike when it has everything, and when another heal has the lock.
		if proof || !k.holds && sent == 0 {
			if err := check(); err != nil || len(lacks) > 0 {
				return cmp.Or(err, errDeclined)
			}
		}
	}
	return r.giveVotes(ctx, k, c)
}

// isFar applies the keeper's own limit on a donor's distance.
func (r *Repairer) isFar(k keeper, location wire.Hash) bool {
	if len(k.nearer) < bucket.Copies {
		return false
	}
	third := keepersAmong(slices.Clone(k.nearer), location)[bucket.Copies-1]
	// A made-up record must not make us pay a far donor's work.
	return wire.Agreement(r.Identity.ID, location) < wire.Agreement(third.ID, location)-bucket.OriginSlack &&
		third.Verify(r.Overlay.Caller.Rules, time.Now()) == nil
}

// givePosts offers them in parts that fit one commit, since a stock server asks for all that a header lists.
func (r *Repairer) givePosts(ctx context.Context, k keeper, c store.Contents, posts []store.Post) (sent int, err error) {
	far := r.isFar(k, c.Location.ID)
	if strict, _ := r.strict.GetIfPresent(k.ID); far && (strict || r.Overlay.Caller.Dialects.Of(k.ID).NewerStock()) {
		return 0, errTooFar
	}
	for len(posts) > 0 {
		count, size := 1, len(posts[0].Bytes)
		for ; count < len(posts) && (!far || !k.lenient || count != farBatch); count++ {
			if size += len(posts[count].Bytes); size > content.HealRoom(count+1) {
				break
			}
		}
		part := content.Sign(c.Location, store.Bundle{Posts: posts[:count], Overflowed: c.Overflowed}, r.Identity, r.Overlay.Self.Record(), time.Now())
		if len(posts[0].Bytes) > content.HealRoom(1) {
			return sent, fmt.Errorf("%w: a post is too large for one heal", errDeclined)
		}
		added, err := r.heal(ctx, k, c, part, far)
		if sent, posts = sent+added, posts[count:]; err != nil {
			return sent, err
		}
	}
	return sent, nil
}

// heal claims only if it can commit at once, since a claim locks a stock server's bucket for a minute.
func (r *Repairer) heal(ctx context.Context, k keeper, c store.Contents, donor *post.Bundle, far bool) (sent int, err error) {
	if err := r.spend(k, c, 0); err != nil {
		return 0, err
	}
	rules := r.Overlay.Caller.Rules
	claim := rpc.Request{Kind: rpc.HealPostClaim, Payload: message.HealClaim{Location: c.Location, Donor: donor.BundleHeader}.Bytes()}
	if far && k.lenient {
		waste := r.account(k.ID).waste
		if waste.Tokens() < float64(len(donor.IDs)) {
			return 0, fmt.Errorf("%w: it has let too much of our work go to waste", errDeclined)
		}
		defer func() { waste.ReserveN(time.Now(), len(donor.IDs)-sent) }()
		claim.Bits = content.FarHealBits(rules, len(donor.IDs))
	}
	answer, err := ask(ctx, r, k.Record, claim, wire.ParseJSON[message.HealClaimAnswer])
	switch {
	case far && !k.lenient && rpc.IsRefusal(err):
		// 1.0.8 takes any donor, but a build of later source may answer in the same version.
		r.strict.Set(k.ID, true)
		return 0, errTooFar
	case err != nil:
		return 0, err
	case answer.Token == nil && len(answer.Needed) > 0:
		return 0, errDeclined
	case answer.Token == nil:
		return 0, nil
	}
	commit, err := answer.Token.Commit(c.Location, donor, k.ID, rules, time.Now())
	if err != nil {
		return 0, err
	}
	_ = r.spend(k, c, len(commit.Posts)) // it was checked before the claim
	done, err := ask(ctx, r, k.Record, rpc.Request{Kind: rpc.HealPostCommit, Payload: commit.Bytes()}, wire.ParseJSON[message.Accepted])
	if err != nil {
		return 0, err
	}
	if !done.Accepted { // perhaps since another donor was quicker, which the next try shows
		return 0, errDeclined
	}
	r.Stats.Posts.Add(int64(len(commit.Token.Needed)))
	return len(commit.Token.Needed), nil
}

func (r *Repairer) giveVotes(ctx context.Context, k keeper, c store.Contents) error {
	better := post.Beating(c.Votes, k.votes)
	if len(better) == 0 {
		return nil
	}
	if err := r.spend(k, c, len(better)*post.FeedbackSize); err != nil {
		return err
	}
	request := rpc.Request{Kind: rpc.HealFeedback, Payload: message.HealFeedback{Location: c.Location.ID, Records: better}.Bytes()}
	answer, err := ask(ctx, r, k.Record, request, wire.ParseJSON[message.HealFeedbackAnswer])
	if err != nil || int(answer.Accepted) < len(better) {
		return cmp.Or(err, errDeclined)
	}
	r.Stats.Votes.Add(int64(len(better)))
	return nil
}

// spend charges a server for what it is sent of a bucket. One that asks for ever, and keeps nothing, runs out.
func (r *Repairer) spend(k keeper, c store.Contents, sending int) error {
	size := len(c.Votes) * post.FeedbackSize
	for _, p := range c.Posts {
		size += len(p.Bytes)
	}
	key := delivery{k.ID, c.Location.ID}
	before, _ := r.sent.GetIfPresent(key)
	if before >= maxSends*size {
		return fmt.Errorf("%w: it has been sent the bucket twice today", errDeclined)
	}
	if sending > 0 {
		r.sent.Set(key, before+sending)
	}
	return nil
}
