package content

import (
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// maxForged is how many false records one heal may cost us to measure.
const maxForged = 256

func (k *Keeper) submitFeedback(c *call, asked message.Feedback) (answer message.FeedbackAnswer, err error) {
	if err := c.Demand(post.FeedbackBits(k.Rules)); err != nil {
		return answer, err
	}
	if !asked.Record.Valid() {
		return answer, server.Abuse("feedback claims work that was not done")
	}
	if err := k.checkLocation(asked.Location); err != nil {
		return answer, err
	}
	var responsible bool
	if answer.Nearer, responsible = k.nearest(c, asked.Location.ID); !responsible {
		return answer, nil
	}
	accepted, err := k.merge(c, asked.Location.ID, []post.Feedback{asked.Record})
	answer.Accepted = accepted > 0
	return answer, err
}

func (k *Keeper) healFeedback(c *call, asked message.HealFeedback) (answer message.HealFeedbackAnswer, err error) {
	if _, responsible := k.nearest(c, asked.Location); responsible {
		answer.Accepted, err = k.merge(c, asked.Location, asked.Records)
	}
	return answer, err
}

// merge counts the records whose post is held, whether they win or not. It
// measures those that would win, and skips false ones, which stock clients relay.
func (k *Keeper) merge(c *call, location wire.Hash, records []post.Feedback) (accepted uint32, err error) {
	index, err := k.Store.Index(location)
	if err != nil {
		return 0, err
	}
	stored, _, err := k.Store.Feedback(location)
	if err != nil {
		return 0, err
	}
	best, winners, forged := post.BestFeedback{}, post.BestFeedback{}, 0
	for _, record := range stored {
		best[record.FeedbackKey] = record
	}
	for _, record := range records {
		before, known := best[record.FeedbackKey]
		switch {
		case !slices.Contains(index.IDs, record.Post):
		case known && before.Bits >= record.Bits:
			accepted++
		case forged < maxForged && record.Valid():
			best[record.FeedbackKey], winners[record.FeedbackKey] = record, record
			accepted++
		default:
			forged++
		}
	}
	if len(winners) == 0 {
		return accepted, nil
	}
	// The store compares again, inside its transaction.
	used := c.now
	if c.Kind == rpc.HealFeedback {
		used = time.UnixMilli(0)
	}
	if err = k.Store.Merge(location, winners.Sorted(), used); k.noRoom(err) {
		return 0, nil
	}
	if c.Kind == rpc.HealFeedback && err == nil {
		k.Healed.Votes.Add(int64(len(winners)))
	}
	return accepted, err
}
