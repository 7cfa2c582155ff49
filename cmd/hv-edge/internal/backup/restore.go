package backup

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

// ErrForeign means that a file is no backup at all.
var ErrForeign = errors.New("not an hv-edge backup")

// Summary describes a whole archive.
type Summary struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"` // unpacked
}

// Check reads an archive to its end, and fails unless it is whole.
func Check(r io.Reader) (Summary, error) {
	return read(r, func(_ *tar.Header, content io.Reader) error {
		_, err := io.Copy(io.Discard, content)
		return err
	})
}

func read(r io.Reader, visit func(*tar.Header, io.Reader) error) (summary Summary, err error) {
	packed, err := gzip.NewReader(r)
	if _, failed := errors.AsType[*fs.PathError](err); err != nil && !failed {
		return summary, ErrForeign
	} else if err != nil {
		return summary, err
	}
	entries := tar.NewReader(packed)
	text := func() string {
		content, _ := io.ReadAll(io.LimitReader(entries, 4096)) // The next entry reports a failure.
		return string(content)
	}
	if first, err := entries.Next(); errors.Is(err, tar.ErrHeader) || err == nil && first.Name != formatEntry {
		return summary, ErrForeign
	} else if err != nil {
		return summary, damaged(err)
	}
	if version := text(); version != format && strings.HasSuffix(version, "\n") {
		return summary, fmt.Errorf("the backup was written by a newer hv-edge: format %.10s", strings.TrimSpace(version))
	}
	for {
		entry, err := entries.Next()
		switch {
		case err != nil:
			return summary, damaged(err)
		case entry.Name == failureEntry:
			return summary, fmt.Errorf("the backup failed: %s", text())
		case entry.Name == endEntry:
			// The checksum comes last.
			_, err := io.Copy(io.Discard, packed)
			return summary, damaged(err)
		case entry.Typeflag != tar.TypeReg || !filepath.IsLocal(entry.Name):
			return summary, damaged(fmt.Errorf("%.100q is not a file of a state directory", entry.Name))
		}
		if err := visit(entry, entries); err != nil {
			return summary, damaged(err)
		}
		summary.Files, summary.Bytes = summary.Files+1, summary.Bytes+entry.Size
	}
}

// damaged blames the archive for all but the errors of the system.
func damaged(err error) error {
	if _, system := errors.AsType[*fs.PathError](err); err == nil || system {
		return err
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the backup is truncated")
	}
	return fmt.Errorf("the backup is damaged: %w", err)
}

// Restore unpacks an archive into a directory that is empty or missing. If it fails, it leaves nothing behind.
func Restore(r io.Reader, dir string) (summary Summary, err error) {
	present, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		first := filepath.Clean(dir) // of those that are missing
		for _, err := os.Stat(filepath.Dir(first)); errors.Is(err, fs.ErrNotExist); _, err = os.Stat(filepath.Dir(first)) {
			first = filepath.Dir(first)
		}
		err = os.MkdirAll(dir, 0o700)
		defer func() {
			for made := filepath.Clean(dir); err != nil && len(made) >= len(first) && os.Remove(made) == nil; {
				made = filepath.Dir(made)
			}
		}()
	}
	if err != nil {
		return summary, err
	}
	if slices.ContainsFunc(present, func(e fs.DirEntry) bool { return !isTransient(e.Name()) }) {
		return summary, fmt.Errorf("%s is not empty: stop the daemon and move its files away, or name another with --state-dir", dir)
	}
	draft, err := os.MkdirTemp(dir, ".restore.draft-")
	if err != nil {
		return summary, err
	}
	defer os.RemoveAll(draft)
	summary, err = read(r, func(entry *tar.Header, content io.Reader) error {
		return writeFile(filepath.Join(draft, entry.Name), fs.FileMode(entry.Mode).Perm(), content)
	})
	if err != nil {
		return summary, err
	}
	unpacked, err := os.ReadDir(draft)
	for _, entry := range unpacked {
		err = errors.Join(err, os.Rename(filepath.Join(draft, entry.Name()), filepath.Join(dir, entry.Name())))
	}
	return summary, errors.Join(err, diskfile.SyncDir(dir))
}

func writeFile(path string, mode fs.FileMode, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Sync(), file.Close(), diskfile.SyncDir(filepath.Dir(path)))
}
