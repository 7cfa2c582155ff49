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
		Short: "Run the daemon in the foreground",
		Long: `Run the daemon in the foreground, logging to standard error.

Bans stay in the kernel when it stops, and expire by themselves.`,
		Example: `  hv-edge run
  sudo hv-edge run --listen :443
  sudo hv-edge run --listen :443 --upstream http://127.0.0.1:8080 --observe`,
		Args: cobra.NoArgs,
		RunE: a.configured(func(command *cobra.Command, settings *config.Config, _ []string) error {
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
					a.printLine("")
					a.printLayers(status)
					a.printLine("")
					a.out.Flush()
				},
			})
		}),
	})
}
