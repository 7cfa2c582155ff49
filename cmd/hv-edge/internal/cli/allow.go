package cli

import (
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
	var term string
	command := a.withJSON(&cobra.Command{
		Use:     "add PREFIX...",
		Short:   "Let addresses in, whatever ban or list covers them",
		Long:    "Let addresses in, whatever ban or list covers them. An entry that lasts longer is kept.",
		Example: "  hv-edge allow add 192.0.2.0/28 --for 2h",
		Args:    needsPrefixes,
		RunE: func(command *cobra.Command, args []string) error {
			duration, err := parseFor(term)
			if err != nil {
				return err
			}
			err = a.changeAllowed(command, control.RouteAllowAdd, args, duration, func(e control.Allowed) {
				a.say("Allowed %s (%s).", units.Prefix(e.Prefix), describeLeft(e.Expires))
			})
			if err != nil {
				return err
			}
			return a.checkLetIn(command)
		},
	})
	command.Flags().StringVar(&term, "for", "forever", "`duration`, such as 90s, 15m, 7d or forever")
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
				a.say("Removed %s from the allow list.", units.Prefix(e.Prefix))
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
	return show(a, changed, func() {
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
		RunE: func(command *cobra.Command, _ []string) error {
			entries, err := socket.Get[[]control.Allowed](command.Context(), a.stateDir, control.RouteAllowed, nil)
			if err != nil {
				return err
			}
			if !all {
				entries = slices.DeleteFunc(entries, func(e control.Allowed) bool { return e.Kind != "allowed" })
			}
			return show(a, entries, func() { a.printAllowed(entries) })
		},
	})
	command.Flags().BoolVar(&all, "all", false, "also show loopback, this host, its gateways and trusted proxies")
	return command
}

func (a *app) printAllowed(entries []control.Allowed) {
	if len(entries) == 0 {
		a.say("The allow list is empty. --all shows the addresses that are spared anyway.")
		return
	}
	now, t := time.Now(), newTable("ADDRESS", "KIND", ">LEFT", "FROM")
	for _, e := range entries {
		t.add(units.Prefix(e.Prefix), e.Kind, timeLeft(now, e.Expires), e.From)
	}
	t.write(a.out)
}
