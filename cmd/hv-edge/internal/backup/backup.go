// Package backup copies a state directory into one archive, a gzipped tar, and back.
package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// The archive opens with its format, and closes with one of the other two.
	formatEntry, endEntry, failureEntry = ".hv-edge-backup", ".hv-edge-backup-end", ".hv-edge-backup-failed"
	format                              = "1\n"

	// headSize covers both of a bbolt file's meta pages, at any page size.
	headSize = 128 << 10
	// A file up to this size is read in one go, so that it can be read again if it changed.
	maxInMemory = 512 << 20
	patience    = 30 * time.Second
	maxDepth    = 8
)

// Snapshot gives use a file that is being written to, as it is at one moment.
type Snapshot = func(use func(size int64, content io.WriterTo) error) error

// Write archives the directory. Live holds the files that have a Snapshot, by path.
// If it fails, the archive says why.
func Write(w io.Writer, dir string, live map[string]Snapshot) error {
	packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
	a := archive{tar.NewWriter(packed), dir, live}
	err := a.addText(formatEntry, format)
	if err == nil {
		err = a.addDir(".", 0)
	}
	if err != nil {
		_ = a.addText(failureEntry, err.Error()) // In the middle of a file it cannot, and the archive is cut short.
	} else {
		err = a.addText(endEntry, "")
	}
	return cmp.Or(err, a.Close(), packed.Close())
}

type archive struct {
	*tar.Writer
	dir  string
	live map[string]Snapshot
}

func (a archive) addText(name, text string) error {
	return a.add(name, 0o600, int64(len(text)), strings.NewReader(text))
}

func (a archive) add(name string, mode fs.FileMode, size int64, content io.WriterTo) error {
	if err := a.WriteHeader(&tar.Header{Name: name, Mode: int64(mode.Perm()), Size: size, ModTime: time.Now()}); err != nil {
		return err
	}
	_, err := content.WriteTo(a.Writer)
	return err
}

// addDir follows symbolic links, as the daemon does.
func (a archive) addDir(dir string, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("%s lies over %d folders deep", dir, maxDepth)
	}
	entries, err := os.ReadDir(filepath.Join(a.dir, dir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		info, err := os.Stat(filepath.Join(a.dir, name))
		switch {
		case isTransient(name):
			continue
		case err == nil && info.IsDir():
			err = a.addDir(name, depth+1)
		case err == nil && info.Mode().IsRegular():
			err = a.addFile(name, info.Mode())
		}
		// A file may go while we look, but a link that leads nowhere may stand for a disk that is not mounted.
		if _, gone := os.Lstat(filepath.Join(a.dir, name)); err != nil && (!errors.Is(err, fs.ErrNotExist) || gone == nil) {
			return err
		}
	}
	return nil
}

// isTransient picks what means nothing on another day or host.
func isTransient(name string) bool {
	return name == "kernel-in-use" || name == "lost+found" || strings.HasPrefix(filepath.Base(name), ".") && strings.Contains(name, ".draft-")
}

// addFile takes a file that is replaced whole, appended to, or bbolt's. A bbolt commit
// writes only unused pages and then a meta page, so a copy is whole if no meta page changed.
func (a archive) addFile(name string, mode fs.FileMode) error {
	path := filepath.Join(a.dir, name)
	if snapshot := a.live[path]; snapshot != nil {
		return snapshot(func(size int64, content io.WriterTo) error { return a.add(name, mode, size, content) })
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		head, headErr := io.ReadAll(io.NewSectionReader(file, 0, headSize))
		info, err := file.Stat()
		if err = cmp.Or(headErr, err); err != nil {
			return err
		}
		unchanged := func() bool {
			again, _ := io.ReadAll(io.NewSectionReader(file, 0, int64(len(head)))) // A failure reads as a change.
			return bytes.Equal(head, again)
		}
		whole := io.NewSectionReader(file, 0, info.Size())
		if info.Size() > maxInMemory {
			if err := a.add(name, mode, info.Size(), bufio.NewReader(whole)); err != nil || unchanged() {
				return err
			}
			break
		}
		content := make([]byte, info.Size())
		if _, err := io.ReadFull(whole, content); err == nil && unchanged() {
			return a.add(name, mode, info.Size(), bytes.NewReader(content))
		} else if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF) {
			return err
		}
	}
	return fmt.Errorf("%s changes too often to be copied", path)
}
