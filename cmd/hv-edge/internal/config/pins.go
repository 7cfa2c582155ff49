package config

import "os"

// Where XDP keeps its state, unless pin_dir says otherwise.
const (
	// ServicePinDir is the installed service's own BPF file system.
	ServicePinDir = "/run/hv-edge/bpf"
	// SystemPinDir is on the system's, which only root can enter.
	SystemPinDir = "/sys/fs/bpf/hv-edge"
)

// defaultPinDir lets "cleanup", or a run by hand, find the service's pins.
func defaultPinDir() string {
	if _, err := os.Stat(ServicePinDir); err == nil {
		return ServicePinDir
	}
	return SystemPinDir
}
