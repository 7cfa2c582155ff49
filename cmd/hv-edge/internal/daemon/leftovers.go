package daemon

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hv-edge/hv-edge/capabilities"
)

// A run without privilege can neither see nor lift what an earlier run put in the
// kernel. This file tells it that there may be something: it names the boot and
// the network namespace in which the kernel was last written.
const markerName = "kernel-in-use"

// Leftovers is the problem that a daemon reports in that case.
const Leftovers = `an earlier run's bans may still be in the kernel, and this run cannot remove them: run "hv-edge cleanup" as root`

func thisKernel() (string, error) {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, err := os.Readlink("/proc/self/ns/net")
	return string(boot) + namespace, errors.Join(bootErr, err)
}

// markKernel records what opening the edge did to the kernel.
func (d *daemon) markKernel() error {
	status := d.edge.Status()
	if usesKernel(status) {
		return d.writeMarker()
	}
	// With ports to guard and the privilege, opening has cleared the unused layers.
	if (len(status.Ports) > 0 || status.Scope == "host") && slices.Contains(capabilities.Held(), "CAP_NET_ADMIN") {
		return ForgetKernel(d.StateDir)
	}
	return nil
}

func (d *daemon) writeMarker() error {
	identity, err := thisKernel()
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(d.StateDir, markerName), []byte(identity), 0o600)
}

func (d *daemon) hasLeftovers() bool {
	marked, markerErr := os.ReadFile(filepath.Join(d.StateDir, markerName))
	identity, err := thisKernel()
	return errors.Join(markerErr, err) == nil && string(marked) == identity
}

// ForgetKernel records that nothing of ours is in the kernel.
func ForgetKernel(stateDir string) error {
	if err := os.Remove(filepath.Join(stateDir, markerName)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
