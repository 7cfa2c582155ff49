package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Feedback returns the best records on a bucket's posts. The caller must not change them.
func (a *Agent) Feedback(ctx context.Context, l bucket.Location) (post.BestFeedback, error) {
	if err := l.Validate(); err != nil {
		return nil, err
	}
	release, err := a.feedback.fetching.take(ctx, l.ID)
	if err != nil {
		return nil, err
	}
	defer release()
	if held, ok := a.feedback.copies.GetIfPresent(l.ID); ok {
		return held.value, nil
	}

	best := post.BestFeedback{}
	h := &lookup[*post.FeedbackBundle]{Agent: a, kind: rpc.GetFeedback, location: l}
	h.verify = func(encoded []byte) (*replica[*post.FeedbackBundle], error) {
		return a.verifyFeedback(encoded, l, best)
	}
	if err := gather(ctx, h, a.feedback); err != nil {
		return nil, err
	}
	slices.SortStableFunc(h.replicas, func(x, y *replica[*post.FeedbackBundle]) int {
		return cmp.Compare(len(y.bundle.Records), len(x.bundle.Records))
	})
	a.feedback.copies.Set(l.ID, localCopy[post.BestFeedback]{best, 4 * post.FeedbackSize * len(best), liveCopyLife})

	late := maps.Clone(best)
	h.afterwards(func(encoded []byte) (*replica[*post.FeedbackBundle], error) {
		return a.verifyFeedback(encoded, l, late)
	}, func(ctx context.Context) {
		if !maps.Equal(late, best) {
			a.feedback.copies.Invalidate(l.ID)
		}
		a.healFeedback(ctx, l, late, h.replicas)
	})
	return best, nil
}

// verifyFeedback merges a bundle's real records into best. Stock servers store
// healed records unchecked, so a false one does not invalidate the others.
func (a *Agent) verifyFeedback(encoded []byte, l bucket.Location, best post.BestFeedback) (*replica[*post.FeedbackBundle], error) {
	b, err := post.ParseFeedbackBundle(encoded)
	if err != nil {
		return nil, err
	}
	if err := b.VerifyOrigin(a.rules, l.ID, time.Now()); err != nil {
		return nil, err
	}
	r := &replica[*post.FeedbackBundle]{bundle: b, encoded: encoded, origin: b.Peer.ID, signed: b.Time, empty: len(b.Records) == 0, intact: true}
	r.stale = a.outlived(b.Time)
	for _, record := range b.Records {
		if held, ok := best[record.FeedbackKey]; ok && held == record {
			continue
		}
		if len(best) >= post.MaxFeedback || !best.Merge(record) {
			r.intact = r.intact && record.Valid()
		}
	}
	return r, nil
}

// healFeedback sends each server that sent its own bundle the records that beat it.
func (a *Agent) healFeedback(ctx context.Context, l bucket.Location, best post.BestFeedback, replicas []*replica[*post.FeedbackBundle]) {
	for _, target := range bestFirst(a, replicas) {
		better := post.Beating(best.Sorted(), target.bundle.Records)
		if target.holder == nil || len(better) == 0 {
			continue
		}
		heal := message.HealFeedback{Location: l.ID, Records: better}
		answer, err := ask(ctx, a, target.holder, rpc.Request{Kind: rpc.HealFeedback, Payload: heal.Bytes(), Item: l.ID}, wire.ParseJSON[message.HealFeedbackAnswer])
		a.config.Logger.Debug("feedback heal", "server", target.holder.Address, "records", answer.Accepted, "error", err)
	}
}

// React does one reaction's work, and submits it if it beats the best so far.
// It returns how many servers took it: none, without an error, if it did not.
func (a *Agent) React(ctx context.Context, l bucket.Location, key post.FeedbackKey) (copies int, err error) {
	best, err := a.Feedback(ctx, l)
	if err != nil {
		return 0, err
	}
	record := post.MineFeedback(key, a.config.Effort)
	if record.Bits <= best[key].Bits {
		return 0, nil
	}
	defer a.feedback.copies.Invalidate(l.ID)
	request := rpc.Request{Kind: rpc.SubmitFeedback, Payload: message.Feedback{Location: l, Record: record}.Bytes(), Bits: post.FeedbackBits(a.rules)}
	err = a.walk(ctx, l.ID, noRadius, func(ctx context.Context, p *Peer) (bool, error) {
		answer, err := ask(ctx, a, p, request, wire.ParseJSON[message.FeedbackAnswer])
		if err != nil {
			return false, err
		}
		a.roster.Offer(answer.Nearer...)
		if answer.Accepted {
			copies++
		}
		return copies == bucket.Copies, nil
	})
	if copies > 0 {
		return copies, nil
	}
	return 0, cmp.Or(err, errors.New("no responsible server holds the post"))
}
