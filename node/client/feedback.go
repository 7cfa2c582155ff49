package client

import (
	"context"
	"fmt"

	"github.com/hv-edge/hv-edge/node/internal/post"
)

// Tally is the feedback of one type on a post.
type Tally struct {
	Type uint8
	// Bits is the best work that anyone did for it.
	Bits uint8
	// Estimate is how many reactions it would take to find that work: at least
	// 1, and right only in its order of magnitude.
	Estimate uint64
}

// Feedback returns the tallies, by type, of a post that Read yielded. A post
// has separate ones in each timeline.
func (c *Client) Feedback(ctx context.Context, p Post) (tallies []Tally, err error) {
	best, err := c.agent.Feedback(ctx, p.location)
	if err != nil {
		return nil, fmt.Errorf("reading feedback: %w", err)
	}
	for _, record := range best.Sorted() {
		if record.Post == p.id {
			tallies = append(tallies, Tally{record.Type, record.Bits, record.Estimate()})
		}
	}
	return tallies, nil
}

// React gives feedback on a post that Read yielded, and returns how many
// servers took it. They keep only the best work of each type, so a reaction
// that does not beat it is not sent: that gives 0 and no error.
func (c *Client) React(ctx context.Context, p Post, feedbackType uint8) (copies int, err error) {
	copies, err = c.agent.React(ctx, p.location, post.FeedbackKey{Post: p.id, Type: feedbackType})
	if err != nil {
		return 0, fmt.Errorf("giving feedback: %w", err)
	}
	return copies, nil
}
