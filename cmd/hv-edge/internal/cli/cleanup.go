package cli

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/kernel"
)

func (a *app) cleanupCommand() *cobra.Command {
	return a.withConfig(&cobra.Command{
		Use:   "cleanup",
		Short: "Remove hv-edge's state from the kernel",
		Long: `Remove the XDP program, the nftables table, and the ipsets with their rules,
from this network namespace. The daemon must be stopped.

The stored bans stay, and the next "hv-edge run" puts them back in force.`,
		Example: "  sudo hv-edge cleanup",
		Args:    cobra.NoArgs,
		RunE: a.configured(func(_ *cobra.Command, settings *config.Config, _ []string) error {
			if err := capabilities.Raise(); err != nil {
				return err
			}
			removed, err := kernel.Cleanup(settings.Edge.PinDir)
			for _, what := range removed {
				a.printLine("Removed %s.", what)
			}
			if err != nil {
				return err
			}
			if len(removed) == 0 {
				a.printLine("Nothing of hv-edge's is in the kernel.")
			}
			return daemon.ForgetKernel(a.stateDir)
		}),
	})
}

// checkLeftovers fails if the kernel may go on dropping what a command has just allowed.
func (a *app) checkLeftovers(command *cobra.Command) error {
	status, err := daemon.GetStatus(command.Context(), a.stateDir)
	if err == nil && slices.Contains(status.Problems, daemon.Leftovers) {
		return errors.New(daemon.Leftovers)
	}
	return err
}
