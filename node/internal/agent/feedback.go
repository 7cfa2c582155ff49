package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/feedback"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/roster"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
)

// Feedback returns the best records on a bucket's posts. The caller must not change them.
func (a *Agent) Feedback(ctx context.Context, l bucket.Location) (feedback.Best, error) {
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

	best := feedback.Best{}
	h := &haul[*feedback.Bundle]{Agent: a, kind: envelope.GetFeedback, location: l}
	h.verify = func(encoded []byte) (*replica[*feedback.Bundle], error) { return a.verifyFeedback(encoded, l, best) }
	if err := gather(ctx, h, a.feedback); err != nil {
		return nil, err
	}
	slices.SortStableFunc(h.replicas, func(x, y *replica[*feedback.Bundle]) int {
		return cmp.Compare(len(y.bundle.Records), len(x.bundle.Records))
	})
	a.feedback.copies.Set(l.ID, localCopy[feedback.Best]{best, 4 * feedback.RecordSize * len(best), liveCopyLife})

	late := maps.Clone(best)
	h.afterwards(func(encoded []byte) (*replica[*feedback.Bundle], error) { return a.verifyFeedback(encoded, l, late) }, func(ctx context.Context) {
		if !maps.Equal(late, best) {
			a.feedback.copies.Invalidate(l.ID)
		}
		a.healFeedback(ctx, l, late, h.replicas)
	})
	return best, nil
}

// verifyFeedback merges a bundle's real records into best. Stock servers store
// healed records unchecked, so a false one does not condemn the others.
func (a *Agent) verifyFeedback(encoded []byte, l bucket.Location, best feedback.Best) (*replica[*feedback.Bundle], error) {
	b, err := feedback.ParseBundle(encoded)
	if err != nil {
		return nil, err
	}
	if err := b.VerifyOrigin(a.rules, l.ID, time.Now()); err != nil {
		return nil, err
	}
	r := &replica[*feedback.Bundle]{bundle: b, encoded: encoded, origin: b.Peer.ID, empty: len(b.Records) == 0, intact: true}
	r.stale = a.outlived(b.Time)
	for _, record := range b.Records {
		if held, ok := best[record.Key]; ok && held == record {
			continue
		}
		if len(best) >= feedback.MaxRecords || !best.Merge(record) {
			r.intact = r.intact && record.Valid()
		}
	}
	return r, nil
}

// healFeedback sends each server that sent its own bundle the records that beat it.
func (a *Agent) healFeedback(ctx context.Context, l bucket.Location, best feedback.Best, replicas []*replica[*feedback.Bundle]) {
	for _, target := range bestFirst(a, replicas) {
		has := map[feedback.Key]uint8{}
		for _, record := range target.bundle.Records {
			has[record.Key] = record.Bits
		}
		better := slices.DeleteFunc(best.Sorted(), func(r feedback.Record) bool { return r.Bits <= has[r.Key] })
		if target.holder == nil || len(better) == 0 {
			continue
		}
		heal := message.HealFeedback{Location: l.ID, Records: better}
		answer, err := ask(ctx, a, target.holder, rpc.Request{Kind: envelope.HealFeedback, Payload: heal.Bytes(), Item: l.ID}, codec.ParseJSON[message.HealFeedbackAnswer])
		a.config.Logger.Debug("feedback heal", "server", target.holder.Address, "records", answer.Accepted, "error", err)
	}
}

// React does one reaction's work, and submits it if it beats the best so far.
// It returns how many servers took it: none, without an error, if it did not.
func (a *Agent) React(ctx context.Context, l bucket.Location, key feedback.Key) (copies int, err error) {
	best, err := a.Feedback(ctx, l)
	if err != nil {
		return 0, err
	}
	record := feedback.Mine(key, a.config.Effort)
	if record.Bits <= best[key].Bits {
		return 0, nil
	}
	defer a.feedback.copies.Invalidate(l.ID)
	request := rpc.Request{Kind: envelope.SubmitFeedback, Payload: message.Feedback{Location: l, Record: record}.Bytes(), Bits: feedback.SubmitBits(a.rules)}
	err = a.walk(ctx, l.ID, roster.NoRadius, func(ctx context.Context, p *roster.Peer) (bool, error) {
		answer, err := ask(ctx, a, p, request, codec.ParseJSON[message.FeedbackAnswer])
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
