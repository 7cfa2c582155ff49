// Package diskfile keeps hv-edge's own files: written whole or not at all, marked
// with their format's version, and read without trust in their contents.
package diskfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// ErrDamaged marks a file that no version of hv-edge wrote.
var ErrDamaged = errors.New("damaged")

// Replace writes a file in one step, whatever the umask. It is on disk on return.
// Writers of one path must take turns.
func Replace(path string, content []byte, mode fs.FileMode) error {
	// Crashes must not pile up drafts of a large file.
	dir := filepath.Dir(path)
	leftovers, _ := fs.Glob(os.DirFS(dir), draftPattern(path)) // No name of ours is a bad pattern.
	for _, name := range leftovers {
		os.Remove(filepath.Join(dir, name))
	}
	return write(path, bytes.NewReader(content), mode, os.Rename)
}

func draftPattern(path string) string { return "." + filepath.Base(path) + ".draft-*" }

func write(path string, content io.Reader, mode fs.FileMode, publish func(from, to string) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), draftPattern(path))
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = io.Copy(draft, content)
	// A confined process may change no file's mode, and its drafts are private already.
	if info, _ := draft.Stat(); err == nil && (info == nil || info.Mode() != mode) {
		err = draft.Chmod(mode)
	}
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := publish(draft.Name(), path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the renames and removals in a directory survive a power cut.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
