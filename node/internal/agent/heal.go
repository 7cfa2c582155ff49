package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// healPosts offers each server that sent its own bundle the posts that others
// have, fullest donor first, and each post once.
func (a *Agent) healPosts(ctx context.Context, l bucket.Location, replicas []*replica[*post.Bundle]) {
	for _, target := range bestFirst(a, replicas) {
		has := slices.Clone(target.bundle.IDs)
		for _, donor := range replicas {
			// A server may ask for only as much as one request can carry.
			for target.holder != nil && a.canGive(l, donor.bundle, has) {
				sent, err := a.heal(ctx, l, donor.bundle, target.holder, has)
				a.config.Logger.Debug("heal", "server", target.holder.Address, "posts", len(sent), "error", err)
				if has = append(has, sent...); len(sent) == 0 {
					break
				}
			}
		}
	}
}

// bestFirst orders the targets of heals, so that a slow one delays no other. None is left out.
func bestFirst[B any](a *Agent, replicas []*replica[B]) []*replica[B] {
	targets := slices.Clone(replicas)
	rank.Sort(a.ranks, targets, rank.UsualSize, func(r *replica[B]) wire.Hash { return r.origin })
	return targets
}

// canGive reports whether the donor lists posts beyond those, all of them
// sound: a server refuses a heal for one bad post, and blames its sender.
func (a *Agent) canGive(l bucket.Location, donor *post.Bundle, has []wire.Hash) (some bool) {
	for i, id := range donor.IDs {
		if slices.Contains(has, id) {
			continue
		}
		p, err := donor.Open(i, a.rules, l)
		if err != nil {
			return false
		}
		if _, ok := readable(p, l); !ok {
			return false
		}
		some = true
	}
	return some
}

func (a *Agent) heal(ctx context.Context, l bucket.Location, donor *post.Bundle, target *Peer, has []wire.Hash) (sent []wire.Hash, err error) {
	claim := message.HealClaim{Location: l, Donor: donor.BundleHeader}
	answer, err := ask(ctx, a, target, rpc.Request{Kind: rpc.HealPostClaim, Payload: claim.Bytes(), Item: l.ID}, wire.ParseJSON[message.HealClaimAnswer])
	if err != nil || answer.Token == nil {
		return nil, err
	}
	commit, err := answer.Token.Commit(l, donor, target.Record.ID, a.rules, time.Now())
	if err != nil {
		return nil, err
	}
	if sent = commit.Token.Needed; slices.ContainsFunc(sent, func(id wire.Hash) bool { return slices.Contains(has, id) }) {
		return nil, errors.New("server asked for a post that it has")
	}
	if _, err := ask(ctx, a, target, rpc.Request{Kind: rpc.HealPostCommit, Payload: commit.Bytes(), Item: l.ID}, wire.ParseJSON[message.Accepted]); err != nil {
		return nil, err
	}
	return sent, nil
}
