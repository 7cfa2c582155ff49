package cli

import (
	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
)

func (a *app) runCommand() *cobra.Command {
	var trial bool
	command := a.withAllOverrides(&cobra.Command{
		Use:   "run",
		Short: "Run the daemon in the foreground",
		Long: `Run the daemon in the foreground, logging to standard error.

Bans stay in the kernel when it stops, and expire by themselves.`,
		Example: `  hv-edge run
  sudo hv-edge run --listen :443
  sudo hv-edge run --listen :443 --upstream http://127.0.0.1:8080 --observe`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			load := func() (*config.Config, error) { return a.loadConfig(command) }
			if trial {
				return daemon.Trial(load, a.out)
			}
			return daemon.Run(command.Context(), daemon.Options{
				Load: load, StateDir: a.stateDir, Version: version(), Logs: a.errOut,
				Ready: func(status daemon.Status) {
					a.printSummary(status)
					a.printLine("")
					a.printLayers(status)
					a.printLine("")
					a.out.Flush()
				},
			})
		},
	})
	command.Flags().BoolVar(&trial, daemon.TrialFlag, false, "only check that this binary can take over from the running daemon")
	command.Flag(daemon.TrialFlag).Hidden = true
	return command
}

func (a *app) workerCommand() *cobra.Command {
	return &cobra.Command{
		Use: daemon.WorkerCommand, Short: "Serve the network for the daemon that starts it", Hidden: true, Args: cobra.NoArgs,
		Example: "  hv-edge run  # starts hv-edge worker",
		RunE: func(command *cobra.Command, _ []string) error {
			return daemon.RunWorker(command.Context(), version(), a.errOut)
		},
	}
}
