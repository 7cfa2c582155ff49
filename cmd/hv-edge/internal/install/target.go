package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

// Target is where the service is installed: this machine, or an image in a directory.
type Target struct {
	// Root is put before every path.
	Root string
	// System is nil if only files are written.
	System *System
}

// Path is where a path of the host is found.
func (t Target) Path(path string) string { return filepath.Join(t.Root, path) }

// Has reports whether anything is at path.
func (t Target) Has(path string) bool {
	_, err := os.Lstat(t.Path(path))
	return err == nil
}

// checkLinks refuses an image in which a directory of ours is a link to the machine around it.
func (t Target) checkLinks() error {
	root, err := filepath.EvalSymlinks(t.Root)
	if err != nil {
		return nil //nolint:nilerr // A root that is not there yet holds no link.
	}
	for _, path := range []string{localBinary, rollbackBinary, configPath, accountPath, wantedPath, rollbackPath, StateDir, logDir} {
		for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
			target, err := filepath.EvalSymlinks(t.Path(dir))
			if inside, _ := filepath.Rel(root, target); err == nil && !filepath.IsLocal(inside) {
				return fmt.Errorf("%s leads to %s, outside the root: nothing was changed", t.Path(dir), target)
			}
		}
	}
	return nil
}

// missingDirs lists dir and those of its parents that do not exist, outermost first.
func (t Target) missingDirs(dir string) []string {
	if t.Has(dir) || dir == "/" {
		return nil
	}
	return append(t.missingDirs(filepath.Dir(dir)), dir)
}

// write replaces a file in one step, so that a crash leaves the old or the new.
func (t Target) write(path string, content []byte, mode fs.FileMode) error {
	return diskfile.Replace(t.Path(path), content, mode)
}

// mkdir ignores the umask, since the service's user must get through.
func (t Target) mkdir(dir string) error {
	if err := os.MkdirAll(t.Path(dir), 0o755); err != nil {
		return err
	}
	return os.Chmod(t.Path(dir), 0o755)
}

func (t Target) remove(path string) error {
	if err := os.Remove(t.Path(path)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// removeIfEmpty leaves a directory that something else has come to use.
func (t Target) removeIfEmpty(dirs ...string) {
	for _, dir := range dirs {
		_ = syscall.Rmdir(t.Path(dir))
	}
}
