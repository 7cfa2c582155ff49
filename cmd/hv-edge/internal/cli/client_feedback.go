package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/node/client"
)

// reactions are the feedback types that the Hashiverse web client uses.
var reactions = map[uint8]string{
	1: "like", 2: "love", 3: "confetti", 4: "insight",
	101: "csam", 102: "sensitive", 103: "hate-speech", 104: "harassment", 105: "misinformation", 106: "spam", 107: "scam",
	201: "comment", 202: "repost", 203: "sequel",
}

var postIDPrefix = regexp.MustCompile(fmt.Sprintf(`^[0-9a-f]{%d,64}$`, shortID))

func parsePostID(text string) (string, error) {
	id := strings.ToLower(strings.TrimSpace(text))
	if !postIDPrefix.MatchString(id) {
		return "", usagef("%.80q is not a post's id: want its first %d to 64 hex digits", text, shortID)
	}
	return id, nil
}

type feedbackResult struct {
	PostID   string          `json:"post_id"`
	Copies   *int            `json:"copies,omitempty"` // of the reaction, if one was given
	Feedback []reactionTally `json:"feedback"`
}

type reactionTally struct {
	Type     uint8  `json:"type"`
	Name     string `json:"name"`
	Bits     uint8  `json:"bits"`
	Estimate uint64 `json:"estimate"`
}

func (a *app) feedbackCommand() *cobra.Command {
	var query timelineQuery
	var id string
	var reaction *uint8
	command := a.asClient(&cobra.Command{
		Use:   "feedback TIMELINE POST_ID [REACTION]",
		Short: "Show the feedback on a post, after adding a reaction if one is given",
		Long: "Show the feedback on a post, after adding a reaction if one is given.\nA post has separate feedback in each timeline.\n\n" +
			timelineHelp + "\nA reaction is " + reactionNames() + ".",
		Example: `  hv-edge client feedback '#edge' 0c623353b59b
  hv-edge client feedback '#edge' 0c623353b59b like`,
		Args: cobra.RangeArgs(2, 3),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			if id, err = parsePostID(args[1]); err != nil {
				return err
			}
			if len(args) == 3 {
				if reaction, err = parseReaction(args[2]); err != nil {
					return err
				}
			}
			return query.parse(args[0])
		},
	}, func(ctx context.Context, c *client.Client, _ []netip.AddrPort) error {
		p, err := query.find(ctx, c, id)
		if err != nil {
			return err
		}
		return a.feedback(ctx, c, p, reaction)
	})
	query.addFlag(command)
	return command
}

func reactionName(number uint8) string { return cmp.Or(reactions[number], strconv.Itoa(int(number))) }

func reactionNames() string {
	var names []string
	for _, number := range slices.Sorted(maps.Keys(reactions)) {
		names = append(names, reactions[number])
	}
	return strings.Join(names, ", ") + ", or a number up to 255"
}

func parseReaction(text string) (*uint8, error) {
	for number, name := range reactions {
		if strings.EqualFold(name, text) {
			return &number, nil
		}
	}
	number, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return nil, usagef("unknown reaction %.80q: want %s", text, reactionNames())
	}
	return new(uint8(number)), nil
}

func (a *app) feedback(ctx context.Context, c *client.Client, p client.Post, reaction *uint8) error {
	result := feedbackResult{PostID: p.ID, Feedback: []reactionTally{}}
	if reaction != nil {
		copies, err := c.React(ctx, p, *reaction)
		if err != nil {
			return err
		}
		result.Copies = &copies
	}
	tallies, err := c.Feedback(ctx, p)
	if err != nil {
		return err
	}
	t := newTable("REACTION", ">ESTIMATE", ">BITS")
	for _, found := range tallies {
		name := reactionName(found.Type)
		result.Feedback = append(result.Feedback, reactionTally{found.Type, name, found.Bits, found.Estimate})
		t.add(name, commas(found.Estimate), commas(int(found.Bits)))
	}
	return a.show(result, func() {
		if result.Copies != nil && *result.Copies > 0 {
			a.printLine("Your reaction is on %s.", plural(*result.Copies, "server"))
		} else if result.Copies != nil {
			a.printLine("An earlier reaction has as much work as yours, so the estimate stays.")
		}
		if len(tallies) == 0 {
			a.printLine("No feedback on %s.", p.ID[:shortID])
		} else {
			t.write(a.out)
		}
	})
}
