package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/node"
)

// storedPost keeps a stranger's text from steering a terminal through JSON.
type storedPost struct {
	node.StoredPost
	Timeline untrustedText `json:"timeline"`
	Text     untrustedText `json:"text"`
}

func (a *app) postsCommand() *cobra.Command {
	var query node.PostQuery
	command := a.withJSON(&cobra.Command{
		Use:   "posts [POST_ID]",
		Short: "List the posts that the node stores, newest first",
		Long: "List the posts that the node stores, newest first: one row for each bucket that a post is in.\n" +
			"The start of an id will do. Reports are estimates, as in \"client feedback\".\n\n" + timelineHelp,
		Example: `  hv-edge node posts --reported
  hv-edge node posts --bucket '#edge' --since 7d`,
		Args: cobra.MaximumNArgs(1),
		RunE: showResult(a, func(posts []storedPost) { a.printStored(posts, query.Limit) }, func(ctx context.Context, args []string) ([]storedPost, error) {
			if len(args) == 1 {
				query.Post = args[0]
			}
			return socket.Await[[]storedPost](ctx, a.stateDir, daemon.RoutePosts, query)
		}),
	})
	flags := command.Flags()
	flags.StringVar(&query.Author, "author", "", "only posts by this user `id`")
	flags.StringVar(&query.Bucket, "bucket", "", "only posts in this `timeline`, or in the bucket with this id")
	flags.Func("since", "only posts from this `time` on: a date, or a duration ago", parseMoment(&query.Since))
	flags.Func("until", "only posts up to this `time`", parseMoment(&query.Until))
	flags.BoolVar(&query.Reported, "reported", false, "only reported posts, the most reported first")
	flags.IntVar(&query.Limit, "limit", 1000, "stop after this `number` of rows, up to 10000")
	return command
}

func parseMoment(into *time.Time) func(string) error {
	return func(text string) (err error) {
		for _, layout := range []string{time.RFC3339, time.DateOnly, "2006-01-02 15:04"} {
			if *into, err = time.ParseInLocation(layout, text, time.Local); err == nil {
				return nil
			}
		}
		ago, err := units.ParseDuration(text)
		if *into = time.Now().Add(-ago); err != nil {
			return errors.New("want a date such as 2026-12-01, or a duration such as 7d")
		}
		return nil
	}
}

func (a *app) printStored(posts []storedPost, limit int) {
	if len(posts) == 0 {
		a.printLine("No posts.")
		return
	}
	t := newTable("POST", "AUTHOR", "TIME", "BUCKET", "TIMELINE", ">SIZE", "REPORTS", "TEXT")
	for _, p := range posts {
		when, reports := "?", []string{}
		if p.Time != nil {
			when = p.Time.Local().Format("2006-01-02 15:04")
		}
		for _, r := range p.Reports {
			reports = append(reports, commas(r.Estimate)+" "+reactionName(r.Type))
		}
		t.add(p.PostID[:shortID], fmt.Sprintf("%.*s", shortID, cmp.Or(p.ClientID, "?")), when, p.Bucket[:shortID], fmt.Sprintf("%.20s", cmp.Or(p.Timeline, "?")),
			byteSize(int64(p.Bytes)), joinOr(reports, "-"), fmt.Sprintf("%.40s", strings.Join(strings.Fields(string(p.Text)), " ")))
	}
	if t.write(a.out); len(posts) == limit {
		a.printLine("Stopped at %s; --limit shows more.", plural(limit, "row"))
	}
}

func (a *app) locateCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "locate TIMELINE...",
		Short: "Name timelines, to identify buckets from an older store or a stock server",
		Long: `Buckets from an older store or a stock server are served, but cannot be decrypted
or handed over until one of their timelines is known. The node learns those from
requests, and from each post that it opens. This command names some at once.

` + timelineHelp,
		Example: "  sudo hv-edge node locate '#hashiverse' '#news'",
		Args:    cobra.MinimumNArgs(1),
		RunE: showResult(a, func(l daemon.Located) {
			a.printLine("Identified %s; %s left.", plural(int(l.Found), "bucket"), commas(l.Left))
		}, func(ctx context.Context, args []string) (daemon.Located, error) {
			return socket.Await[daemon.Located](ctx, a.stateDir, daemon.RouteLocate, args)
		}),
	})
}
