package cli

import (
	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
)

func (a *app) reloadCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "reload",
		Short: "Apply limits, lists and certificates without dropping a connection",
		Long: `Make the daemon read its configuration again, as SIGHUP does. The flags that it
was started with still override the file. After a mistake, the old settings stay.`,
		Example: "  sudo hv-edge reload",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			result, err := socket.Post[daemon.Reloaded](command.Context(), a.stateDir, daemon.RouteReload, struct{}{})
			if err != nil {
				return err
			}
			return show(a, result, func() {
				a.say("Read the lists and the certificate again. Settings applied: %s.", list(result.Applied, "none had changed"))
				if len(result.NeedsRestart) > 0 {
					a.say("These take effect at the next restart: %s.", list(result.NeedsRestart, ""))
				}
			})
		},
	})
}
