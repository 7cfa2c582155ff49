package cli

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/node/client"
)

func (a *app) followCommand() *cobra.Command {
	return a.changeFollows((*client.Client).Follow, &cobra.Command{
		Use:     "follow [TIMELINE]...",
		Short:   "Add timelines to the feed, and list those in it",
		Long:    "Add timelines to the feed, and list those in it. The list stays on this host.\n\n" + timelineHelp,
		Example: "  hv-edge client follow USER_ID '#edge'",
	})
}

func (a *app) unfollowCommand() *cobra.Command {
	return a.changeFollows((*client.Client).Unfollow, &cobra.Command{
		Use:     "unfollow TIMELINE...",
		Short:   "Remove timelines from the feed",
		Example: "  hv-edge client unfollow '#edge'",
		Args:    cobra.MinimumNArgs(1),
	})
}

func (a *app) changeFollows(change func(*client.Client, ...client.Timeline) ([]client.Timeline, error), command *cobra.Command) *cobra.Command {
	var named []client.Timeline
	command.PreRunE = func(_ *cobra.Command, args []string) error {
		for _, name := range args {
			t, err := client.ParseTimeline(name)
			if err != nil {
				return usageError{err}
			}
			named = append(named, t)
		}
		return nil
	}
	return a.asClient(command, func(_ context.Context, c *client.Client, _ []netip.AddrPort) error {
		followed, err := change(c, named...)
		if err != nil {
			return err
		}
		names := []untrustedText{}
		for _, t := range followed {
			names = append(names, untrustedText(t.String()))
		}
		return a.show(names, func() {
			a.printLine("Following %s.", plural(len(names), "timeline"))
			for _, name := range names {
				a.printLine("  %s", name)
			}
		})
	})
}

func (a *app) feedCommand() *cobra.Command {
	var since time.Duration
	var limit int
	command := a.asClient(&cobra.Command{
		Use:     "feed",
		Short:   "Print the posts of the followed timelines, newest first",
		Example: "  hv-edge client feed --since 2d",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return checkLimit(limit) },
	}, func(ctx context.Context, c *client.Client, _ []netip.AddrPort) error {
		followed, err := c.Follow()
		if err != nil {
			return err
		}
		posts, failure := c.Feed(ctx, time.Now().Add(-since), limit)
		results := []readResult{}
		for _, p := range posts {
			results = append(results, resultOf(p))
		}
		return a.showPosts(results, limit, fmt.Sprintf("%s in the last %s", plural(len(followed), "followed timeline"), units.Exact(since)), failure)
	})
	addFlag(command, &since, "since", "14d", "how far back to look, as a `duration`", units.ParseDuration)
	command.Flags().IntVar(&limit, "limit", 100, "stop after this `number` of posts")
	return command
}

func checkLimit(limit int) error {
	if limit < 1 {
		return usagef("--limit: want 1 or more")
	}
	return nil
}

type trend struct {
	Hashtag untrustedText `json:"hashtag"`
	Authors uint64        `json:"authors"`
}

func (a *app) trendingCommand() *cobra.Command {
	var limit int
	command := a.asClient(&cobra.Command{
		Use:     "trending",
		Short:   "List the hashtags that servers have lately seen most",
		Example: "  hv-edge client trending",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return checkLimit(limit) },
	}, func(ctx context.Context, c *client.Client, _ []netip.AddrPort) error {
		found, err := c.Trending(ctx)
		if err != nil {
			return err
		}
		trends, t := []trend{}, newTable(">AUTHORS", "HASHTAG")
		for _, f := range found[:min(len(found), limit)] {
			trends = append(trends, trend{untrustedText(f.Hashtag), f.Authors})
			t.add(commas(min(f.Authors, math.MaxInt64)), "#"+f.Hashtag)
		}
		return a.show(trends, func() {
			if len(trends) == 0 {
				a.printLine("Nothing is trending.")
			} else {
				t.write(a.out)
			}
		})
	})
	command.Flags().IntVar(&limit, "limit", 20, "stop after this `number` of hashtags")
	return command
}
