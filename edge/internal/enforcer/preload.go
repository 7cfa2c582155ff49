package enforcer

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/kernel"
)

// Preload leaves the stored bans and the lists in one netfilter layer, for the watched
// ports alone: the host has no gateway yet to exempt, and a ban that covered more could
// keep it from getting one. It returns no ports if there is nothing to do.
func Preload(now time.Time, config Config) (ports []uint16, err error) {
	ports = slices.DeleteFunc(config.GuardedPorts(), func(port uint16) bool {
		return config.Scope.WholeHost && slices.Contains(config.Scope.KeepOpen, port)
	})
	layers := slices.DeleteFunc([]kernel.Layer{kernel.Nftables, kernel.Ipset}, func(l kernel.Layer) bool {
		return config.Layers != nil && !slices.Contains(config.Layers, l)
	})
	if len(ports) == 0 || len(layers) == 0 || config.Mode == guard.Observe {
		return nil, nil
	}
	// Opening repairs and migrates. That is left to the daemon, which can say so in its status.
	stored := os.DirFS(config.StateDir)
	if config.StateDir, err = os.MkdirTemp("", "hv-edge-preload"); err != nil {
		return nil, err
	}
	defer os.RemoveAll(config.StateDir)
	if err := copyState(stored, config.StateDir); err != nil {
		return nil, err
	}
	e, err := Open(now, config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	for _, layer := range layers {
		// Nothing is pinned yet, and the real folder may still belong to root.
		firewall, failure := kernel.Open(kernel.Options{
			Layers: []kernel.Layer{layer}, Scope: kernel.Scope{Ports: ports}, PinDir: e.StateDir, Logger: e.Logger,
			Capacity: e.capacity(), List: e.listed(),
		}, e.runningBans(now), e.allowedEntries(now))
		if failure == nil {
			return ports, firewall.Close()
		}
		err = errors.Join(err, failure)
	}
	return nil, err
}

func copyState(from fs.FS, to string) error {
	if err := os.Mkdir(filepath.Join(to, listsDir), 0o700); err != nil {
		return err
	}
	names, _ := fs.Glob(from, listsDir+"/*.list") // The pattern is sound.
	for _, name := range append(names, storeFile) {
		data, err := fs.ReadFile(from, name)
		if err == nil {
			err = os.WriteFile(filepath.Join(to, name), data, 0o600)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
