package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/edge/control"
)

const observingNote = "The mode is observe, so nothing is dropped or refused."

var modeMeanings = map[control.ModeName]string{
	control.Normal:  "limits and bans are enforced",
	control.Observe: "everything is decided and reported, but nothing is dropped",
	control.Attack:  "every limit on strangers is tightened",
}

func (a *app) modeCommand() *cobra.Command {
	var term string
	command := a.withJSON(&cobra.Command{
		Use:   "mode [normal|observe|attack]",
		Short: "Show the mode, drop nothing, or tighten every limit on strangers",
		Long: `Show or switch the mode. A restart returns to the configured one.

Bans made while observing take effect when observing ends. To discard them, run
"hv-edge unban --origin auto" first.`,
		Example: `  hv-edge mode attack --for 1h
  hv-edge mode observe`,
		ValidArgs: []string{"normal", "observe", "attack"},
		Args:      cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs),
		RunE: func(command *cobra.Command, args []string) error {
			duration, err := parseFor(term)
			if err != nil {
				return err
			}
			if len(args) == 0 && command.Flags().Changed("for") {
				return usagef("--for needs a mode to switch to")
			}
			before, err := a.status(command)
			if err != nil {
				return err
			}
			mode := before.Mode
			if len(args) == 1 {
				request := control.ModeRequest{Mode: control.ModeName(args[0]), For: duration}
				if mode, err = socket.Post[control.Mode](command.Context(), a.stateDir, control.RouteSetMode, request); err != nil {
					return err
				}
			}
			return show(a, mode, func() {
				a.say("Mode %s.", describeMode(mode))
				if n := before.Bans["auto"]; n > 0 && before.Mode.Name == control.Observe && mode.Name != control.Observe {
					a.say("Now in force: %s. \"hv-edge unban --origin auto\" lifts them.", counted(n, "automatic ban"))
				}
			})
		},
	})
	command.Flags().StringVar(&term, "for", "forever", "`duration`, after which the previous mode returns")
	return command
}

func describeMode(m control.Mode) string {
	if m.Until == nil {
		return fmt.Sprintf("%s: %s", m.Name, modeMeanings[m.Name])
	}
	return fmt.Sprintf("%s for %s, then %s: %s", m.Name, timeLeft(time.Now(), m.Until), m.Then, modeMeanings[m.Name])
}
