package content

import (
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/feedback"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// maxForged is how many false records one heal may cost us to measure.
const maxForged = 256

func (k *Keeper) submitFeedback(c *call, asked message.Feedback) (answer message.FeedbackAnswer, err error) {
	if err := c.Demand(feedback.SubmitBits(k.Rules)); err != nil {
		return answer, err
	}
	if !asked.Record.Valid() {
		return answer, server.Abuse("feedback claims work that was not done")
	}
	if err := checkLocation(asked.Location); err != nil {
		return answer, err
	}
	var responsible bool
	if answer.Nearer, responsible = k.nearest(c, asked.Location.ID); !responsible {
		return answer, nil
	}
	accepted, err := k.merge(c, asked.Location.ID, []feedback.Record{asked.Record})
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
func (k *Keeper) merge(c *call, location wire.Hash, records []feedback.Record) (accepted uint32, err error) {
	index, err := k.Store.Index(location)
	if err != nil {
		return 0, err
	}
	stored, _, err := k.Store.Feedback(location, c.now)
	if err != nil {
		return 0, err
	}
	best, winners, forged := feedback.Best{}, feedback.Best{}, 0
	for _, record := range stored {
		best[record.Key] = record
	}
	for _, record := range records {
		before, known := best[record.Key]
		switch {
		case !slices.Contains(index.IDs, record.Post):
		case known && before.Bits >= record.Bits:
			accepted++
		case forged < maxForged && record.Valid():
			best[record.Key], winners[record.Key] = record, record
			accepted++
		default:
			forged++
		}
	}
	if len(winners) == 0 {
		return accepted, nil
	}
	// The store compares again, inside its transaction.
	if err = k.Store.Merge(location, winners.Sorted(), c.now); k.noRoom(err) {
		return 0, nil
	}
	return accepted, err
}
