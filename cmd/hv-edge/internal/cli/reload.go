package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
)

func (a *app) reloadCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "reload",
		Short: "Apply limits, lists and certificates without dropping a connection",
		Long: `Make the daemon read its configuration again, as SIGHUP does. The flags that it
was started with still override the file. If the file has a mistake, the old
settings stay in force.`,
		Example: "  sudo hv-edge reload",
		Args:    cobra.NoArgs,
		RunE: showResult(a, a.printReloaded, func(ctx context.Context, _ []string) (daemon.Reloaded, error) {
			return socket.Post[daemon.Reloaded](ctx, a.stateDir, daemon.RouteReload, struct{}{})
		}),
	})
}

func (a *app) printReloaded(result daemon.Reloaded) {
	a.printLine("Read the lists and the certificates again. Settings applied: %s.", joinOr(result.Applied, "none had changed"))
	if result.Evicted.Buckets > 0 {
		a.printLine("The quota evicted %s, those read longest ago.", describeEvicted(result.Evicted))
	}
	if len(result.NeedsRestart) > 0 {
		a.printLine("These take effect at the next restart: %s. \"hv-edge restart\" closes no connection.", joinOr(result.NeedsRestart, ""))
	}
}
