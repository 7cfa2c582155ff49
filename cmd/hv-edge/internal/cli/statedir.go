package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/install"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
)

func defaultStateDir() string {
	if dir := os.Getenv("HV_EDGE_STATE_DIR"); dir != "" {
		return dir
	}
	home, err := os.UserHomeDir()
	if os.Geteuid() == 0 || err != nil {
		return install.StateDir
	}
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return filepath.Join(dir, "hv-edge")
	}
	return stateDirUnder(home)
}

func stateDirUnder(home string) string { return filepath.Join(home, ".local", "state", "hv-edge") }

// writeStateDir are the commands that store something in the state directory themselves.
var writeStateDir = []string{"run", "cleanup", "identity", "client", "restore"}

// findService points a command at the installed service, unless the user named
// a state directory or has a daemon of their own.
func (a *app) findService(command *cobra.Command) {
	words := strings.Fields(command.CommandPath())
	if command.Flags().Changed("state-dir") || os.Getenv("HV_EDGE_STATE_DIR") != "" || len(words) < 2 {
		return
	}
	a.stateDir = chooseStateDir(words[1], a.stateDir, install.StateDir)
}

func chooseStateDir(command, usual, serviceDir string) string {
	var dir syscall.Stat_t
	installed := syscall.Stat(serviceDir, &dir) == nil
	socketOnly := !slices.Contains(writeStateDir, command)
	switch {
	case installed && int(dir.Uid) == os.Geteuid(), socketOnly && !socket.MayBeIn(usual) && socket.MayBeIn(serviceDir):
		return serviceDir
	case installed && command == "client" && usual == serviceDir:
		// The service's user could read root's key there, or redirect root's writes with a symbolic link.
		home, err := os.UserHomeDir()
		if err != nil {
			home = "/root"
		}
		return stateDirUnder(home)
	}
	return usual
}
