package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/edge"
)

func (a *app) restartCommand() *cobra.Command {
	var request daemon.RestartRequest
	command := a.withJSON(&cobra.Command{
		Use:   "restart",
		Short: "Run the binary and settings now on disk, without closing a connection",
		Long: `Make the daemon run the binary that is now on disk, with every setting read
again. Downloads and WebSockets finish in the old worker. If the new binary or
its settings fail, the old ones keep serving.`,
		Example: "  sudo hv-edge restart\n  sudo hv-edge restart --drain 2h",
		Args:    cobra.NoArgs,
		RunE: showResult(a, a.printRestarted, func(ctx context.Context, _ []string) (daemon.Restarted, error) {
			return daemon.Restart(ctx, a.stateDir, request)
		}),
	})
	addFlag(command, &request.Drain, "drain", "15m", "how long open connections may take to finish, as a `duration`", edge.ParseDuration)
	return command
}

func (a *app) printRestarted(result daemon.Restarted) {
	if result.From == result.To {
		a.printLine("Restarted, as version %s.", result.To)
	} else {
		a.printLine("Restarted, from version %s to %s.", result.From, result.To)
	}
}
