package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
)

func (a *app) statusCommand() *cobra.Command {
	var check bool
	command := a.withJSON(&cobra.Command{
		Use:   "status",
		Short: "Show health, where bans are enforced, traffic and table sizes",
		Long: `Show health, where bans are enforced, traffic and table sizes.

A layer is a place where bans are enforced: xdp, nftables and ipset in the kernel,
and accept in the daemon. REPAIRS counts the times that a layer was found changed
by something else, and was rewritten. Rates are over the last 10 seconds.`,
		Example: "  hv-edge status --json | jq .enforced_by",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			s, err := daemon.GetStatus(command.Context(), a.stateDir)
			if err != nil {
				return err
			}
			if err := a.show(s, func() { a.printStatus(s) }); err != nil || !check || s.Healthy {
				return err
			}
			return fmt.Errorf("degraded: %s", strings.Join(s.Problems, "; "))
		},
	})
	command.Flags().BoolVar(&check, "check", false, "exit with status 1 unless healthy")
	return command
}

func (a *app) printStatus(s daemon.Status) {
	a.printSummary(s)
	for _, part := range []func(daemon.Status){a.printLayers, a.printTraffic, a.printTables} {
		a.printLine("")
		part(s)
	}
	a.printSites(s)
	a.printRules(s)
	if len(s.Services) > 0 {
		a.printLine("")
		a.printServices(s.Services)
	}
	if s.Node != nil {
		a.printNode(s.Node)
	}
}
