package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/service"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
)

func defaultStateDir() string {
	if dir := os.Getenv("HV_EDGE_STATE_DIR"); dir != "" {
		return dir
	}
	home, err := os.UserHomeDir()
	if os.Geteuid() == 0 || err != nil {
		return service.StateDir
	}
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return filepath.Join(dir, "hv-edge")
	}
	return stateDirUnder(home)
}

func stateDirUnder(home string) string { return filepath.Join(home, ".local", "state", "hv-edge") }

// keepOwnFiles are the commands that store something in the state directory themselves.
var keepOwnFiles = []string{"run", "cleanup", "identity", "client"}

// findService points a command at the installed service, unless the user named
// a state directory or has a daemon of their own.
func (a *app) findService(command *cobra.Command) {
	words := strings.Fields(command.CommandPath())
	if command.Flags().Changed("state-dir") || os.Getenv("HV_EDGE_STATE_DIR") != "" || len(words) < 2 {
		return
	}
	a.stateDir = chooseStateDir(words[1], a.stateDir, service.StateDir)
}

func chooseStateDir(command, usual, services string) string {
	var dir syscall.Stat_t
	installed := syscall.Stat(services, &dir) == nil
	onlyCalls := !slices.Contains(keepOwnFiles, command)
	switch {
	case installed && int(dir.Uid) == os.Geteuid(), onlyCalls && !socket.MayBeIn(usual) && socket.MayBeIn(services):
		return services
	case installed && command == "client" && usual == services:
		// The service's user could read root's key there, or aim root's writes elsewhere with a link.
		home, err := os.UserHomeDir()
		if err != nil {
			home = "/root"
		}
		return stateDirUnder(home)
	}
	return usual
}
