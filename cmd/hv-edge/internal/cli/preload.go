package cli

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
)

func (a *app) preloadCommand() *cobra.Command {
	return a.withConfig(&cobra.Command{
		Use:   "preload",
		Short: "Put the stored bans in force on the watched ports, and exit",
		Long: `Put the stored bans and lists in force on the watched ports, and exit.

The service runs this at boot, before the network comes up, so that those ports
are never open to a banned address. The daemon then takes over without a gap.`,
		Example: "  sudo hv-edge preload",
		Args:    cobra.NoArgs,
		RunE: a.configured(func(_ *cobra.Command, settings *config.Config, _ []string) error {
			if err := capabilities.Raise(); err != nil {
				return err
			}
			ports, err := daemon.Preload(settings.Edge, a.stateDir, slog.New(slog.NewTextHandler(a.errOut, nil)))
			switch {
			case err != nil:
				return err
			case len(ports) == 0:
				a.printLine("Nothing to do: the kernel has the bans already, or no watched port needs them in nftables or ipset.")
			default:
				a.printLine("Bans are in force on these ports: %s.", strings.Trim(fmt.Sprint(ports), "[]"))
			}
			return nil
		}),
	})
}
