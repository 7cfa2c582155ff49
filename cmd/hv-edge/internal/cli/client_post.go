package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/node/client"
)

// maxPostInput is more than any request can carry uncompressed.
const maxPostInput = 8 << 20

const htmlHelp = "post TEXT as it is, without marking up hashtags and mentions"

type postResult struct {
	PostID    string      `json:"post_id"`
	ClientID  string      `json:"client_id"`
	Timelines []placement `json:"timelines"`
}

type placement struct {
	Timeline untrustedText `json:"timeline"`
	Copies   int           `json:"copies"`
	Error    untrustedText `json:"error,omitempty"`
}

func (a *app) postCommand() *cobra.Command {
	var text string
	var isHTML bool
	command := a.asClient(&cobra.Command{
		Use:   "post TEXT",
		Short: "Publish a post, or standard input if TEXT is -",
		Example: `  hv-edge client post 'Hello from the #edge'
  hv-edge client post --html - < post.html`,
		Args: cobra.ExactArgs(1),
		PreRunE: func(command *cobra.Command, args []string) (err error) {
			text, err = postText(args[0], command.InOrStdin())
			return err
		},
	}, func(ctx context.Context, c *client.Client, _ []netip.AddrPort) error {
		return a.publish(ctx, c, "", text, isHTML)
	})
	command.Flags().BoolVar(&isHTML, "html", false, htmlHelp)
	return command
}

func (a *app) replyCommand() *cobra.Command {
	var query timelineQuery
	var id, text string
	var isHTML, sequel bool
	command := a.asClient(&cobra.Command{
		Use:   "reply TIMELINE POST_ID TEXT",
		Short: "Reply to a post, with standard input if TEXT is -",
		Long:  "Reply to a post, which is looked for in TIMELINE. Read the replies with \"client read TIMELINE --replies-to POST_ID\".\n\n" + timelineHelp,
		Example: `  hv-edge client reply '#edge' 0c623353b59b 'Hello back'
  hv-edge client reply --sequel '#edge' 0c623353b59b 'And another thing'`,
		Args: cobra.ExactArgs(3),
		PreRunE: func(command *cobra.Command, args []string) (err error) {
			if id, err = parsePostID(args[1]); err == nil {
				text, err = postText(args[2], command.InOrStdin())
			}
			return cmp.Or(query.parse(args[0]), err)
		},
	}, func(ctx context.Context, c *client.Client, _ []netip.AddrPort) error {
		parent, err := query.find(ctx, c, id)
		if err != nil {
			return err
		}
		if sequel {
			return a.publish(ctx, c, parent.Sequel(), text, isHTML)
		}
		return a.publish(ctx, c, parent.Reply(), text, isHTML)
	})
	query.addFlag(command)
	command.Flags().BoolVar(&isHTML, "html", false, htmlHelp)
	command.Flags().BoolVar(&sequel, "sequel", false, "continue a post of your own, instead of replying")
	return command
}

func (a *app) publish(ctx context.Context, c *client.Client, quotation, text string, isHTML bool) error {
	if !isHTML {
		text = client.HTML(text)
	}
	receipt, err := c.Post(ctx, quotation+text)
	if err != nil {
		return err
	}
	return a.showReceipt(receipt)
}

func postText(text string, stdin io.Reader) (string, error) {
	if text == "-" {
		input, err := io.ReadAll(io.LimitReader(stdin, maxPostInput+1))
		if err != nil {
			return "", fmt.Errorf("reading standard input: %w", err)
		}
		text = strings.TrimRight(strings.TrimPrefix(string(input), "\ufeff"), "\r\n")
		if len(input) > maxPostInput {
			return "", fmt.Errorf("the post is over the limit of %s bytes", commas(maxPostInput))
		}
	}
	switch {
	case strings.TrimSpace(text) == "":
		return "", usagef("the post is empty")
	case !utf8.ValidString(text):
		return "", usagef("the post is not UTF-8")
	}
	return text, nil
}

// showReceipt fails if a timeline lacks the post, though it has been published.
func (a *app) showReceipt(receipt client.Receipt) error {
	result := postResult{PostID: receipt.ID, ClientID: receipt.Author}
	var failures []error
	for _, placed := range receipt.Placements {
		p := placement{Timeline: untrustedText(placed.Timeline.String()), Copies: placed.Copies}
		if placed.Err != nil {
			p.Error = untrustedText(placed.Err.Error())
			failures = append(failures, fmt.Errorf("posted, but not in %v: %w", placed.Timeline, placed.Err))
		}
		result.Timelines = append(result.Timelines, p)
	}
	return errors.Join(append(failures, a.show(result, func() {
		a.printLine("Posted %s", result.PostID)
		for _, p := range result.Timelines {
			a.printLine("  %s in %s", plural(p.Copies, "copy"), p.Timeline)
		}
	}))...)
}
