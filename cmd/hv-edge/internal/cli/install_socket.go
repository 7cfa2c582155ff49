package cli

import (
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/service"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
)

// keepOwnFiles are the commands that store something in the state directory themselves.
var keepOwnFiles = []string{"run", "cleanup", "identity", "client"}

// findService points a command at the installed service, unless the user named
// a state directory or has a daemon of their own.
func (a *app) findService(command *cobra.Command) {
	words := strings.Fields(command.CommandPath())
	if command.Flags().Changed("state-dir") || os.Getenv("HV_EDGE_STATE_DIR") != "" || len(words) < 2 {
		return
	}
	var dir syscall.Stat_t
	isServiceUser := syscall.Stat(service.StateDir, &dir) == nil && int(dir.Uid) == os.Geteuid()
	onlyCalls := !slices.Contains(keepOwnFiles, words[1])
	if isServiceUser || onlyCalls && !socket.MayBeIn(a.stateDir) && socket.MayBeIn(service.StateDir) {
		a.stateDir = service.StateDir
	}
}
