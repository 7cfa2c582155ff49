package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

func (a *app) banCommand() *cobra.Command {
	var term, reason string
	var force bool
	command := a.withJSON(&cobra.Command{
		Use:   "ban PREFIX...",
		Short: "Ban addresses or prefixes by hand",
		Long: `Ban addresses or prefixes: all of them, or none if one is refused.

The bans are on disk and in the kernel when the command returns. No ban shortens
another: to shorten one, unban it first.`,
		Example: `  hv-edge ban 198.51.100.7
  hv-edge ban 203.0.113.0/24 2001:db8:bad::/48 --for 7d --reason "scraper"`,
		Args: needsPrefixes,
		RunE: func(command *cobra.Command, args []string) (err error) {
			request := control.BanRequest{Reason: reason}
			if request.Prefixes, err = parsePrefixes(args); err != nil {
				return err
			}
			if request.For, err = parseFor(term); err != nil {
				return err
			}
			if !force {
				if err := checkRisks(request.Prefixes); err != nil {
					return err
				}
			}
			result, err := socket.Post[control.BanResult](command.Context(), a.stateDir, control.RouteBan, request)
			if err != nil {
				return err
			}
			return show(a, result, func() { a.printBanResult(result, request.For) })
		},
	})
	command.Flags().StringVar(&term, "for", "1d", "`duration`, such as 90s, 15m, 7d or forever")
	command.Flags().StringVar(&reason, "reason", "", "`text` to show in the ban table, up to 200 characters")
	command.Flags().BoolVar(&force, "force", false, "ban a huge prefix, or one that covers your own SSH connection")
	return command
}

func (a *app) printBanResult(result control.BanResult, term time.Duration) {
	if len(result.Made) > 0 {
		a.say("Banned %s %s, enforced by %s.", namePrefixes(result.Made), describeTerm(term), list(result.EnforcedBy, "nothing while the mode is observe"))
	}
	for _, b := range firstFew(result.Kept) {
		a.say("Kept the longer ban on %s (%s).", units.Prefix(b.Prefix), describeLeft(b.Expires))
	}
	for _, s := range firstFew(result.Spared) {
		a.say("Still let in: %s (%s, from %s).", units.Prefix(s.Prefix), s.Kind, s.From)
	}
	if more := max(0, len(result.Kept)-few) + max(0, len(result.Spared)-few); more > 0 {
		a.say("And %s more like these; --json lists them all.", figure(more))
	}
}

// few is how many things a message names before it counts them instead.
const few = 5

func firstFew[T any](items []T) []T { return items[:min(len(items), few)] }

func namePrefixes(bans []control.Ban) string {
	var names []string
	for i, b := range bans {
		if i == 0 || b.Prefix != bans[i-1].Prefix {
			names = append(names, units.Prefix(b.Prefix))
		}
	}
	if len(names) > few {
		return counted(len(names), "prefix")
	}
	return list(names, "")
}

func describeTerm(term time.Duration) string {
	if term == 0 {
		return "forever"
	}
	return "for " + units.Exact(term)
}

func describeLeft(expires *time.Time) string {
	if expires == nil {
		return "permanent"
	}
	return timeLeft(time.Now(), expires) + " left"
}
