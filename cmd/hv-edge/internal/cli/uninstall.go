package cli

import "github.com/spf13/cobra"

func (a *app) uninstallCommand() *cobra.Command {
	var where target
	var purge bool
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove the service, and its bans from the kernel",
		Long: `Stop the service, remove its bans from the kernel, and remove what "install" added.

The data, the node's identity and an edited configuration stay, for a later install
to take up, unless --purge is given. A packaged binary is left to its package.`,
		Example: "  sudo hv-edge uninstall\n  sudo hv-edge uninstall --purge --dry-run",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			host, err := where.host(command)
			if err != nil {
				return err
			}
			unlock, err := where.lock(host)
			if err != nil {
				return err
			}
			defer unlock()
			plan, err := host.Uninstall(purge)
			if err != nil {
				return err
			}
			return a.carryOut(command.Context(), plan, where.dryRun)
		},
	}
	where.addFlags(command)
	command.Flags().BoolVar(&purge, "purge", false, "also remove the data, the identity and the configuration")
	return command
}
