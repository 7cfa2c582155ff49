package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

func (a *app) allowCommand() *cobra.Command {
	return group("allow", "Manage the addresses that are never banned or limited", a.allowAddCommand(), a.allowRemoveCommand(), a.allowListCommand())
}

func (a *app) allowAddCommand() *cobra.Command {
	var term time.Duration
	var force bool
	command := a.withJSON(&cobra.Command{
		Use:     "add PREFIX...",
		Short:   "Allow addresses, even if a ban or a block list covers them",
		Long:    "Allow addresses, even if a ban or a block list covers them.\nAn existing entry that lasts longer is kept.",
		Example: "  hv-edge allow add 192.0.2.0/28 --for 2h",
		Args:    needsPrefixes,
		RunE: func(command *cobra.Command, args []string) error {
			prefixes, _ := parsePrefixes(args) // changeAllowed reports a mistake.
			if i := slices.IndexFunc(prefixes, control.Vast); i >= 0 && !force {
				return fmt.Errorf("allowing %v turns protection off for much or all of the internet; add --force if you mean it", prefixes[i])
			}
			err := a.changeAllowed(command, control.RouteAllowAdd, args, term, func(e control.Allowed) {
				a.printLine("Allowed %s (%s).", units.Prefix(e.Prefix), describeLeft(e.Expires))
			})
			if err != nil {
				return err
			}
			return a.checkLeftovers(command)
		},
	})
	addFlag(command, &term, "for", "forever", "a `duration` such as 90s, 15m, 7d or forever", units.ParseTerm)
	command.Flags().BoolVar(&force, "force", false, "allow a public prefix wider than a /8 in IPv4 or a /16 in IPv6")
	return command
}

func (a *app) allowRemoveCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "remove PREFIX...",
		Short:   "Remove entries that were added by hand",
		Example: "  hv-edge allow remove 192.0.2.0/28",
		Args:    needsPrefixes,
		RunE: func(command *cobra.Command, args []string) error {
			return a.changeAllowed(command, control.RouteAllowRemove, args, 0, func(e control.Allowed) {
				a.printLine("Removed %s from the allow list.", units.Prefix(e.Prefix))
			})
		},
	})
}

func (a *app) changeAllowed(command *cobra.Command, route string, args []string, term time.Duration, report func(control.Allowed)) error {
	prefixes, err := parsePrefixes(args)
	if err != nil {
		return err
	}
	changed, err := socket.Post[[]control.Allowed](command.Context(), a.stateDir, route, control.AllowRequest{Prefixes: prefixes, For: term})
	if err != nil {
		return err
	}
	return a.show(changed, func() {
		for _, entry := range changed {
			report(entry)
		}
	})
}

func (a *app) allowListCommand() *cobra.Command {
	var all bool
	command := a.withJSON(&cobra.Command{
		Use:     "list",
		Short:   "Show the allow list",
		Example: "  hv-edge allow list --all",
		Args:    cobra.NoArgs,
		RunE: showResult(a, a.printAllowed, func(ctx context.Context, _ []string) ([]control.Allowed, error) {
			entries, err := socket.Get[[]control.Allowed](ctx, a.stateDir, control.RouteAllowed, nil)
			return slices.DeleteFunc(entries, func(e control.Allowed) bool { return !all && e.Kind != "allowed" }), err
		}),
	})
	command.Flags().BoolVar(&all, "all", false, "also show loopback, this host, its gateways and trusted proxies")
	return command
}

func (a *app) printAllowed(entries []control.Allowed) {
	if len(entries) == 0 {
		a.printLine("The allow list is empty. --all shows the addresses that are always allowed.")
		return
	}
	now, t := time.Now(), newTable("ADDRESS", "KIND", ">LEFT", "FROM")
	for _, e := range entries {
		t.add(units.Prefix(e.Prefix), e.Kind, timeLeft(now, e.Expires), e.From)
	}
	t.write(a.out)
}
