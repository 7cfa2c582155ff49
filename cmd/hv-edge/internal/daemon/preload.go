package daemon

import (
	"log/slog"

	"github.com/hv-edge/hv-edge/edge"
)

// Preload covers the watched ports until the daemon starts, and returns those ports.
// It leaves alone a kernel that has been written since the boot.
func Preload(config edge.Config, stateDir string, log *slog.Logger) (ports []uint16, err error) {
	d := &daemon{Options: Options{StateDir: stateDir}}
	if d.hasLeftovers() {
		return nil, nil
	}
	if err := prepareStateDir(stateDir); err != nil {
		return nil, err
	}
	config.StateDir, config.Logger = stateDir, log
	if ports, err = edge.Preload(config); len(ports) == 0 || err != nil {
		return nil, err
	}
	return ports, d.writeMarker()
}
