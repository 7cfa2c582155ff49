package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/node/client"
)

const (
	timelineHelp = `A timeline is '#tag', USER_ID, @USER_ID (mentions), replies:POST_ID or sequels:POST_ID.`
	// shortID is how many digits of a post's id are shown, and are enough to name it.
	shortID = 12
)

// untrustedText is text from the network. In JSON it keeps its value, but spells out every
// character that a terminal might obey; encoding/json leaves DEL and C1 raw.
type untrustedText string

func (text untrustedText) MarshalJSON() ([]byte, error) {
	quoted := []byte{'"'}
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted = append(quoted, '\\', byte(r))
		case unicode.IsPrint(r):
			quoted = append(quoted, string(r)...)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				quoted = fmt.Appendf(quoted, `\u%04x`, unit)
			}
		}
	}
	return append(quoted, '"'), nil
}

type readResult struct {
	PostID   string        `json:"post_id"`
	ClientID string        `json:"client_id"`
	Time     time.Time     `json:"time"`
	HTML     untrustedText `json:"html"`
	Text     untrustedText `json:"text"`
	// HeaderHex is what a reply or sequel quotes as post_header_hex.
	HeaderHex string `json:"header_hex"`
}

func resultOf(p client.Post) readResult {
	return readResult{p.ID, p.Author, p.Time.UTC(), untrustedText(p.HTML), untrustedText(p.Text()), p.Head()}
}

// timelineQuery is the timeline argument and the --since flag.
type timelineQuery struct {
	timeline client.Timeline
	since    time.Duration
}

func (q *timelineQuery) addFlag(command *cobra.Command) {
	addFlag(command, &q.since, "since", "56d", "how far back to look, as a `duration`", units.ParseDuration)
}

func (q *timelineQuery) parse(timeline string) (err error) {
	if q.timeline, err = client.ParseTimeline(timeline); err != nil {
		return usageError{err}
	}
	return nil
}

func (q *timelineQuery) read(ctx context.Context, c *client.Client) iter.Seq2[client.Post, error] {
	return c.Read(ctx, q.timeline, time.Now().Add(-q.since))
}

// find returns the post whose id starts with those digits.
func (q *timelineQuery) find(ctx context.Context, c *client.Client, id string) (client.Post, error) {
	var failure error
	for p := range readable(q.read(ctx, c), &failure) {
		if strings.HasPrefix(p.ID, id) {
			return p, nil
		}
	}
	return client.Post{}, cmp.Or(failure, fmt.Errorf("no post %s in %v", id, q))
}

func (q *timelineQuery) String() string {
	return fmt.Sprintf("%v in the last %s", q.timeline, units.Exact(q.since))
}

// readable yields the posts that can be read, and adds the errors of the rest to failures.
func readable(posts iter.Seq2[client.Post, error], failures *error) iter.Seq[client.Post] {
	return func(yield func(client.Post) bool) {
		for p, err := range posts {
			if err != nil {
				*failures = errors.Join(*failures, err)
			} else if !yield(p) {
				return
			}
		}
	}
}

func (a *app) readCommand() *cobra.Command {
	var query timelineQuery
	var limit int
	var parent string
	command := a.asClient(&cobra.Command{
		Use:   "read TIMELINE",
		Short: "Print a timeline's posts, newest first",
		Long:  "Print a timeline's posts, newest first.\n\n" + timelineHelp,
		Example: `  hv-edge client read '#edge'
  hv-edge client read '#edge' --replies-to 0c623353b59b
  hv-edge client read USER_ID --since 365d --limit 500 --json`,
		Args: cobra.ExactArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) error {
			return cmp.Or(checkLimit(limit), query.parse(args[0]))
		},
	}, func(ctx context.Context, c *client.Client, _ []netip.AddrPort) error {
		if parent != "" {
			p, err := query.find(ctx, c, parent)
			if err = cmp.Or(err, query.parse("replies:"+p.ID)); err != nil {
				return err
			}
		}
		results := []readResult{}
		var failure error
		for p := range readable(query.read(ctx, c), &failure) {
			if results = append(results, resultOf(p)); len(results) == limit {
				break
			}
		}
		return a.showPosts(results, limit, query.String(), failure)
	})
	query.addFlag(command)
	command.Flags().IntVar(&limit, "limit", 100, "stop after this `number` of posts")
	command.Flags().Func("replies-to", "print the replies to the timeline's post with this `id`", func(id string) (err error) {
		parent, err = parsePostID(id)
		return err
	})
	return command
}

// showPosts prints what could be read, and fails if anything could not.
func (a *app) showPosts(results []readResult, limit int, source string, failure error) error {
	if failure != nil && len(results) == 0 {
		return failure
	}
	return errors.Join(failure, a.show(results, func() {
		a.printPosts(results)
		if len(results) == 0 {
			a.printLine("No posts in %s.", source)
		} else if len(results) == limit {
			a.printLine("")
			a.printLine("Stopped at %s; --limit shows more.", plural(limit, "post"))
		}
	}))
}

// printPosts indents each body, so that none can pass for another post's heading.
func (a *app) printPosts(posts []readResult) {
	for i, p := range posts {
		if i > 0 {
			a.printLine("")
		}
		a.printLine("%s  %s  by %s", p.PostID[:shortID], p.Time.Local().Format("2006-01-02 15:04"), p.ClientID)
		for line := range strings.SplitSeq(string(p.Text), "\n") {
			a.printLine("%s", strings.TrimRight("    "+line, " "))
		}
	}
}
