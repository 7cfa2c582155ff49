package diskfile

import (
	"fmt"
	"os"
)

func copyName(path string, version int) string { return fmt.Sprintf("%s.format-%d", path, version) }

// KeepCopy copies a file that is about to leave a format, for an older release to go back to.
// No one may write to the file meanwhile. It replaces an earlier copy.
func KeepCopy(path string, version int) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := write(copyName(path, version), file, 0o600, os.Rename); err != nil {
		return fmt.Errorf("keep a copy in the old format: %w", err)
	}
	return nil
}

// Newer is the error for a file whose format is later than the one that this release reads.
func Newer(path string, found, reads int) error {
	remedy := "run that release again, or restore a backup from before the upgrade"
	if _, err := os.Stat(copyName(path, reads)); err == nil {
		remedy = fmt.Sprintf("to go back, and lose what was stored since the upgrade, move it away and rename %s in its place", copyName(path, reads))
	}
	return fmt.Errorf("written by a newer hv-edge: it has format %d, and this one reads up to %d; %s", found, reads, remedy)
}
