package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

// commandTimeout outlasts systemd's own for a stop and a start.
const commandTimeout = 4 * time.Minute

// Host is where the service is installed.
type Host struct {
	// Root is put before every path.
	Root string
	// System is nil if only files are written.
	System *System
}

// System is a running machine.
type System struct {
	// Run runs a program, and returns what it printed.
	Run func(ctx context.Context, program string, args ...string) (string, error)
	// Status asks the daemon in [StateDir].
	Status func(ctx context.Context) (daemon.Status, error)
	// ClearKernel removes the bans from the kernel.
	ClearKernel func() error
}

// Run is [System.Run] for this machine.
func Run(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	output, err := command.CombinedOutput()
	text := strings.TrimSpace(string(output))
	if err != nil {
		return text, fmt.Errorf("%s: %w\n%s", strings.Join(command.Args, " "), err, text)
	}
	return text, nil
}

// Path is where a path of the host is found.
func (h Host) Path(path string) string { return filepath.Join(h.Root, path) }

// Has reports whether anything is at path.
func (h Host) Has(path string) bool {
	_, err := os.Lstat(h.Path(path))
	return err == nil
}

// checkLinks refuses an image in which a directory of ours is a link to the machine around it.
func (h Host) checkLinks() error {
	root, err := filepath.EvalSymlinks(h.Root)
	if err != nil {
		return nil //nolint:nilerr // A root that is not there yet holds no link.
	}
	for _, path := range []string{localBinary, rollbackBinary, configPath, accountPath, wantedPath, rollbackPath, StateDir} {
		for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
			target, err := filepath.EvalSymlinks(h.Path(dir))
			if inside, _ := filepath.Rel(root, target); err == nil && !filepath.IsLocal(inside) {
				return fmt.Errorf("%s leads to %s, outside the root: nothing was changed", h.Path(dir), target)
			}
		}
	}
	return nil
}

// missingDirs lists dir and those of its parents that do not exist, outermost first.
func (h Host) missingDirs(dir string) []string {
	if h.Has(dir) || dir == "/" {
		return nil
	}
	return append(h.missingDirs(filepath.Dir(dir)), dir)
}

// write replaces a file in one step, so that a crash leaves the old or the new.
func (h Host) write(path string, content []byte, mode fs.FileMode) error {
	return diskfile.Replace(h.Path(path), content, mode)
}

// mkdir ignores the umask, since the service's user must get through.
func (h Host) mkdir(dir string) error {
	if err := os.MkdirAll(h.Path(dir), 0o755); err != nil {
		return err
	}
	return os.Chmod(h.Path(dir), 0o755)
}

func (h Host) remove(path string) error {
	if err := os.Remove(h.Path(path)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// removeIfEmpty leaves a directory that something else has come to use.
func (h Host) removeIfEmpty(dirs ...string) {
	for _, dir := range dirs {
		_ = syscall.Rmdir(h.Path(dir))
	}
}

func (s *System) systemctl(ctx context.Context, args ...string) error {
	_, err := s.Run(ctx, "systemctl", args...)
	return err
}

// mainPID is zero unless the service runs.
func (h Host) mainPID(ctx context.Context) (int, error) {
	if !h.Has(unitPath) {
		return 0, nil
	}
	text, err := h.System.Run(ctx, "systemctl", "show", "--value", "--property=MainPID", unit)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(text)
}

// knows reports whether the account is in a database of getent's: passwd or group.
func (s *System) knows(ctx context.Context, database string) bool {
	_, err := s.Run(ctx, "getent", database, Account)
	return err == nil
}

func (s *System) removeAccount(ctx context.Context) (err error) {
	if s.knows(ctx, "passwd") {
		_, err = s.Run(ctx, "userdel", Account)
	}
	// userdel leaves a group that has members.
	if err == nil && s.knows(ctx, "group") {
		_, err = s.Run(ctx, "groupdel", Account)
	}
	return err
}

// leaveKernel lifts the stopped service's bans, and unmounts its BPF file system.
func (h Host) leaveKernel(ctx context.Context) error {
	err := h.System.ClearKernel()
	if h.Has(mountPath) {
		err = errors.Join(err, h.System.systemctl(ctx, "stop", mountUnit))
	}
	h.removeIfEmpty(config.ServicePinDir, runtimeDir)
	return err
}

// disown gives the data to root, lest the next user with the account's id inherit the keys.
func (h Host) disown(ctx context.Context) error {
	if !h.Has(StateDir) {
		return nil
	}
	_, err := h.System.Run(ctx, "chown", "-R", "0:0", h.Path(StateDir)+"/")
	return err
}
