package cli

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/service"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
)

// keepOwnFiles are the commands that store something in the state directory themselves.
var keepOwnFiles = []string{"run", "cleanup", "identity", "client"}

// findService points a command at the installed service, unless the user named
// a state directory or has a daemon of their own.
func (a *app) findService(command *cobra.Command) {
	named := command.Flags().Changed("state-dir") || os.Getenv("HV_EDGE_STATE_DIR") != ""
	words := strings.Fields(command.CommandPath())
	if named || len(words) < 2 || slices.Contains(keepOwnFiles, words[1]) {
		return
	}
	if !socket.MayBeIn(a.stateDir) && socket.MayBeIn(service.StateDir) {
		a.stateDir = service.StateDir
	}
}
