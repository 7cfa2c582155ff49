package cli

import (
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/edge/control"
)

const observingNote = "The mode is observe, so nothing is dropped or refused."

var modeMeanings = map[control.ModeName]string{
	control.Normal:  "limits and bans are enforced",
	control.Observe: "everything is decided and reported, but nothing is dropped",
	control.Attack:  "limits are lower for sources that are not known, and requests queue fairly",
}

func (a *app) modeCommand() *cobra.Command {
	var term time.Duration
	command := a.withJSON(&cobra.Command{
		Use:   "mode [normal|observe|attack]",
		Short: "Show or switch the mode: normal, observe or attack",
		Long: `Show or switch the mode. A restart returns to the configured one.

  normal    limits and bans are enforced
  observe   everything is decided and reported, but nothing is dropped
  attack    limits are lower for strangers: sources not known from earlier useful requests

Bans made while observing take effect when observing ends. To discard them, run
"hv-edge unban --origin auto" first.`,
		Example: `  hv-edge mode attack --for 1h
  hv-edge mode observe`,
		ValidArgs: []string{"normal", "observe", "attack"},
		Args:      cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 && command.Flags().Changed("for") {
				return usagef("--for needs a mode to switch to")
			}
			before, err := daemon.GetStatus(command.Context(), a.stateDir)
			if err != nil {
				return err
			}
			mode := before.Mode
			if len(args) == 1 {
				request := control.ModeRequest{Mode: control.ModeName(args[0]), For: term}
				if mode, err = socket.Post[control.Mode](command.Context(), a.stateDir, control.RouteSetMode, request); err != nil {
					return err
				}
			}
			return a.show(mode, func() {
				a.printLine("Mode %s.", describeMode(mode))
				if n := before.Bans["auto"]; n > 0 && before.Mode.Name == control.Observe && mode.Name != control.Observe {
					a.printLine("Now in force: %s. \"hv-edge unban --origin auto\" lifts them.", plural(n, "automatic ban"))
				}
			})
		},
	})
	addFlag(command, &term, "for", "forever", "the `duration` after which the previous mode returns", units.ParseTerm)
	return command
}

func describeMode(m control.Mode) string {
	if m.Until == nil {
		return fmt.Sprintf("%s: %s", m.Name, modeMeanings[m.Name])
	}
	return fmt.Sprintf("%s for %s, then %s: %s", m.Name, timeLeft(time.Now(), m.Until), m.Then, modeMeanings[m.Name])
}
