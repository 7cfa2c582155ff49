package cli

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
)

func (a *app) runCommand() *cobra.Command {
	return a.withAllOverrides(&cobra.Command{
		Use:   "run",
		Short: "Run the appliance",
		Long: `Run the appliance in the foreground, logging to standard error.

Bans stay in the kernel when it stops, and expire by themselves.`,
		Example: `  hv-edge run
  sudo hv-edge run --listen :443
  sudo hv-edge run --listen :443 --upstream http://127.0.0.1:8080 --observe`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			settings, err := a.loadConfig(command)
			if err != nil {
				return err
			}
			logs := slog.Handler(slog.NewTextHandler(a.errOut, nil))
			if settings.LogFormat == "json" {
				logs = slog.NewJSONHandler(a.errOut, nil)
			}
			return daemon.Run(command.Context(), daemon.Options{
				Config: settings, StateDir: a.stateDir, Version: version(),
				Load:   func() (*config.Config, error) { return a.loadConfig(command) },
				Logger: slog.New(logs),
				Ready: func(status daemon.Status) {
					a.printSummary(status)
					a.say("")
					a.printLayers(status)
					a.say("")
					a.out.Flush()
				},
			})
		},
	})
}
