package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hv-edge/hv-edge/node/internal/agent"
)

// feedWorkers is how many timelines a feed reads at once.
const feedWorkers = 4

// ErrHasKey means that LogIn would replace another user's key.
var ErrHasKey = agent.ErrHasKey

// LogIn becomes the user that a stock client derives from a key phrase, and returns the id in hex.
// The key is stored, and the phrase is not. If replace is set, another user's key is moved
// into a folder beside it, named after that user's id.
func (c *Client) LogIn(phrase string, replace bool) (string, error) {
	id, err := c.agent.LogIn(phrase, replace)
	if err != nil {
		return "", err
	}
	return id.String(), nil
}

// Follow adds timelines to the feed, up to 1,000, and returns all that are in it.
func (c *Client) Follow(timelines ...Timeline) ([]Timeline, error) {
	return parseAll(c.agent.Follow(names(timelines), nil))
}

// Unfollow removes timelines from the feed, and returns those that are left.
func (c *Client) Unfollow(timelines ...Timeline) ([]Timeline, error) {
	return parseAll(c.agent.Follow(nil, names(timelines)))
}

func names(timelines []Timeline) (all []string) {
	for _, t := range timelines {
		all = append(all, t.String())
	}
	return all
}

func parseAll(names []string, err error) (timelines []Timeline, _ error) {
	for _, name := range names {
		t, failure := ParseTimeline(name)
		timelines, err = append(timelines, t), cmp.Or(err, failure)
	}
	if err != nil {
		return nil, err
	}
	return timelines, nil
}

// Feed returns up to limit posts of the followed timelines, back to since and newest first, each once.
// With an error, it also returns what it could read.
func (c *Client) Feed(ctx context.Context, since time.Time, limit int) ([]Post, error) {
	timelines, err := c.Follow()
	if err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.SetLimit(feedWorkers)
	posts, failures := make([][]Post, len(timelines)), make([]error, len(timelines))
	for i, t := range timelines {
		group.Go(func() error {
			for p, err := range c.Read(ctx, t, since) {
				if err != nil {
					failures[i] = errors.Join(failures[i], err)
				} else if posts[i] = append(posts[i], p); len(posts[i]) >= limit {
					break
				}
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
	all := slices.Concat(posts...)
	slices.SortStableFunc(all, func(a, b Post) int { return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(a.ID, b.ID)) })
	all = slices.CompactFunc(all, func(a, b Post) bool { return a.ID == b.ID })
	return all[:min(len(all), max(0, limit))], errors.Join(failures...)
}

// Trend is a hashtag in use.
type Trend struct {
	Hashtag string // without its #; a stranger's text
	Authors uint64 // the most that any of the servers asked has lately counted
}

// Trending asks up to five servers for the hashtags in use, the most used first.
func (c *Client) Trending(ctx context.Context) (trends []Trend, err error) {
	found, err := c.agent.Trending(ctx)
	if err != nil {
		return nil, fmt.Errorf("asking what is trending: %w", err)
	}
	for _, t := range found {
		trends = append(trends, Trend{t.Hashtag, t.Count})
	}
	return trends, nil
}
