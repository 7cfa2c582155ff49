package cli

import (
	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/install"
)

func (a *app) uninstallCommand() *cobra.Command {
	var where targetFlags
	var purge bool
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove the service, and its bans from the kernel",
		Long: `Stop the service, remove its bans from the kernel, and remove what "install" added.

The data, the node's identity, the logs and an edited configuration stay, for a later
install to use, unless --purge is given. A packaged binary is left to its package.`,
		Example: "  sudo hv-edge uninstall\n  sudo hv-edge uninstall --purge --dry-run",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			target, err := where.target(command)
			if err != nil {
				return err
			}
			return a.applyPlan(command.Context(), target, where.dryRun, func() (*install.Plan, error) { return target.Uninstall(purge) })
		},
	}
	where.addFlags(command)
	command.Flags().BoolVar(&purge, "purge", false, "also remove the data, the identity, the logs and the configuration")
	return command
}
