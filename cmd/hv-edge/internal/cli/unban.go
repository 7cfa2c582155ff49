package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/edge/control"
)

func (a *app) unbanCommand() *cobra.Command {
	var only selection
	var host, reason string
	command := a.withJSON(&cobra.Command{
		Use:   "unban [PREFIX...]",
		Short: "Lift bans, and clear the score and ban history behind them",
		Long: `Lift the bans on exactly these prefixes, and on everything inside --within.

An address also matches the prefix that counts as one client, such as its IPv6 /64.
If nothing is lifted, the command fails only when a wider ban or a block list
still covers the address and no --reason was given.

If bans are shared, other hosts' bans are lifted on every host, unless
--origin, --host or --reason narrows the command.`,
		Example: `  hv-edge unban 198.51.100.7
  hv-edge unban --within 198.51.100.0/24
  hv-edge unban --origin auto`,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 && only == (selection{}) && host == "" {
				return usagef("name at least one address or prefix, or use --within, --origin or --host")
			}
			prefixes, err := parsePrefixes(args)
			if err != nil {
				return err
			}
			request := control.UnbanRequest{Prefixes: prefixes, Within: only.within, Origin: only.origin, Host: host, Reason: reason}
			result, err := socket.Post[control.UnbanResult](command.Context(), a.stateDir, control.RouteUnban, request)
			if err != nil {
				return err
			}
			if err := a.show(result, func() { a.printUnbanResult(result, len(prefixes) > 0) }); err != nil {
				return err
			}
			if len(result.Lifted) == 0 && len(result.Remaining) > 0 && reason == "" {
				return errors.New("nothing was lifted: unban the covering prefix, change the list that has it, or allow this one with \"hv-edge allow add\"")
			}
			return a.checkLeftovers(command)
		},
	})
	only.addFlags(command)
	command.Flags().StringVar(&host, "host", "", "only the bans shared by the host of this `name`, and only here")
	command.Flags().StringVar(&reason, "reason", "", "only bans whose reason is exactly this `text`")
	return command
}

func (a *app) printUnbanResult(result control.UnbanResult, byPrefix bool) {
	switch {
	case len(result.Lifted) > 0:
		a.printLine("Unbanned %s.", namePrefixes(result.Lifted))
	case len(result.Remaining) == 0 && byPrefix:
		a.printLine("No ban matched. To lift the bans inside a prefix, use --within.")
	case len(result.Remaining) == 0:
		a.printLine("No ban matched.")
	}
	if len(result.Remaining) > 0 {
		a.printLine("Still covered by:")
		a.printBans(result.Remaining)
	}
}
