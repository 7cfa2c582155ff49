package install

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// lockPath is closed to other users, who could otherwise hold up an upgrade.
const lockPath = "/run/hv-edge-install.lock"

// Lock keeps every other install and uninstall off the host until it is closed, or the process ends.
// Take it before making a plan.
func (t Target) Lock() (io.Closer, error) {
	// An image is locked by its directory, so that no file is left in it.
	path, flags := t.Root, os.O_RDONLY
	if t.System != nil {
		path, flags = t.Path(lockPath), os.O_RDONLY|os.O_CREATE
	}
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, errors.New("another install or uninstall is running, so nothing was changed: try again once it has ended")
		}
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}
