package logs

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

const (
	// checkedBytes before an offset tell whether a file still holds what was read.
	checkedBytes = 256
	// linger is how long a rotated file stays open after its last line: its writer may not have noticed yet.
	linger       = time.Minute
	mostFiles    = 256
	earlierBytes = 8 << 20
	// A busy log is read in batches, and every log is looked at now and then in case no event came.
	readsPerSecond = 50
	lookEvery      = time.Second
)

// rotationSuffix is what logrotate adds to a name, as in auth.log.2.gz or secure-20300102.
var rotationSuffix = regexp.MustCompile(`^[.-][0-9][-0-9]*(\.[a-z][a-z0-9]*)?$`)

// Mark is a place in a file, which may since have been renamed, or copied and emptied.
type Mark struct {
	Path     string `json:"path"`
	Inode    uint64 `json:"inode"`
	Offset   int64  `json:"offset"`
	Check    uint32 `json:"check"`
	Skipping bool   `json:"skipping,omitzero"`
}

type tail struct {
	Mark
	file *os.File
	// active is when it last had a line, or the log's name.
	active time.Time
}

// Files follows the files that match a pattern, through rotation and truncation.
type Files struct {
	pattern string
	since   time.Time
	// tails has the older files first.
	tails  []*tail
	buffer []byte
	// events is nil if the host has run out of inotify instances.
	events *os.File
}

// OpenFiles finds the place where reading stopped. With the zero Position, that is the files' present end.
func OpenFiles(now time.Time, pattern string, from Position) *Files {
	f := &Files{pattern: pattern, since: from.Since, buffer: make([]byte, checkedBytes+ChunkBytes)}
	if fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err == nil {
		f.events = os.NewFile(uintptr(fd), "inotify")
	}
	for _, mark := range from.Files {
		f.resume(now, mark)
	}
	if f.since.IsZero() {
		f.since = now
		_ = f.discover(now) // Run meets the same error.
		for _, t := range f.tails {
			t.Offset, _ = t.file.Seek(0, io.SeekEnd) // A regular file can seek.
			t.Check, _ = f.checkAt(t.file, t.Offset)
		}
	}
	return f
}

// Position returns how far the files have been read.
func (f *Files) Position() Position {
	p := Position{Since: f.since}
	for _, t := range f.tails {
		p.Files = append(p.Files, t.Mark)
	}
	return p
}

// Run reads until ctx ends.
func (f *Files) Run(ctx context.Context, r Reader) {
	pace := rate.NewLimiter(readsPerSecond, readsPerSecond)
	if f.events != nil {
		defer context.AfterFunc(ctx, func() { f.events.Close() })()
	}
	for pace.Wait(ctx) == nil {
		r.Trouble(f.read(ctx, time.Now(), r))
		if f.events == nil || f.events.SetReadDeadline(time.Now().Add(lookEvery)) != nil {
			pause(ctx, lookEvery)
			continue
		}
		_, _ = f.events.Read(f.buffer) // Whatever ends the wait, the files tell.
	}
}

// Earlier delivers the last few megabytes that were in each file when following began. Call it before Run.
func (f *Files) Earlier(each func(lines []byte)) {
	for _, t := range f.tails {
		from := max(0, t.Offset-earlierBytes)
		readLines(io.NewSectionReader(t.file, from, t.Offset-from), from > 0, each)
	}
}

// Close releases the files.
func (f *Files) Close() {
	f.events.Close()
	for _, t := range f.tails {
		t.file.Close()
	}
}

// read delivers all that is new.
func (f *Files) read(ctx context.Context, now time.Time, r Reader) error {
	err := f.discover(now)
	for i := 0; i < len(f.tails); i++ { //nolint:intrange // advance can add a tail.
		for t, more := f.tails[i], true; more && ctx.Err() == nil; {
			var failure error
			more, failure = f.advance(now, t, r)
			err = errors.Join(err, failure)
		}
	}
	f.tails = slices.DeleteFunc(f.tails, func(t *tail) bool {
		idle := now.Sub(t.active) > linger
		if idle {
			t.file.Close()
		}
		return idle
	})
	return err
}

func (f *Files) advance(now time.Time, t *tail, r Reader) (more bool, err error) {
	behind := int(min(t.Offset, checkedBytes))
	data := f.buffer[:behind+ChunkBytes]
	n, err := t.file.ReadAt(data, t.Offset-int64(behind))
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	if n < behind || crc32.ChecksumIEEE(data[:behind]) != t.Check {
		// It was emptied. Lines that we had yet to read are in the copy, if there is one.
		old := t.Mark
		t.Mark = Mark{Path: t.Path, Inode: t.Inode}
		f.resume(now, old)
		return true, nil
	}
	lines, used := wholeLines(data[behind:n], &t.Skipping)
	if used == 0 {
		return false, nil
	}
	end := behind + used
	t.Offset, t.Check, t.active = t.Offset+int64(used), crc32.ChecksumIEEE(data[max(0, end-checkedBytes):end]), now
	r.Lines(lines, f.Position())
	return n == len(data), nil
}

// discover opens the files that have the log's name and are new.
func (f *Files) discover(now time.Time) (err error) {
	f.watch(filepath.Dir(f.pattern), unix.IN_CREATE|unix.IN_MOVED_TO)
	paths := []string{f.pattern}
	if strings.ContainsAny(f.pattern, "*?[") {
		if paths, err = filepath.Glob(f.pattern); len(paths) == 0 {
			return errors.Join(err, fmt.Errorf("%s: %w", f.pattern, fs.ErrNotExist))
		}
	}
	for _, path := range paths {
		// The lines of a rotated copy have been read under the log's own name.
		rotated := func(log string) bool {
			suffix, ok := strings.CutPrefix(path, log)
			return ok && rotationSuffix.MatchString(suffix)
		}
		if slices.ContainsFunc(paths, rotated) {
			continue
		}
		if info, failure := os.Stat(path); failure != nil {
			err = errors.Join(err, failure)
		} else if t := f.find(inode(info)); t != nil {
			t.active = now
		} else if slices.ContainsFunc(f.tails, func(t *tail) bool { return rotated(t.Path) }) {
			continue
		} else if t, failure = openTail(now, path); failure != nil {
			err = errors.Join(err, failure)
		} else if !f.add(t) {
			return fmt.Errorf("%s: only %d files are followed", f.pattern, mostFiles)
		}
	}
	return err
}

func (f *Files) find(inode uint64) *tail {
	if i := slices.IndexFunc(f.tails, func(t *tail) bool { return t.Inode == inode }); i >= 0 {
		return f.tails[i]
	}
	return nil
}

func (f *Files) add(t *tail) bool {
	if len(f.tails) >= mostFiles {
		t.file.Close()
		return false
	}
	f.tails = append(f.tails, t)
	f.watch(t.file.Name(), unix.IN_MODIFY)
	return true
}

func (f *Files) watch(path string, events uint32) {
	if raw, err := f.events.SyscallConn(); err == nil {
		// Without the watch, lines are found a second later.
		_ = raw.Control(func(fd uintptr) { _, _ = unix.InotifyAddWatch(int(fd), path, events) })
	}
}

// resume looks for the file that holds what was read up to mark, among those whose names begin like the log's.
func (f *Files) resume(now time.Time, mark Mark) {
	paths, _ := filepath.Glob(mark.Path + "*") // A bad pattern matches nothing.
	for _, sameFile := range []bool{true, false} {
		for _, path := range paths {
			t, err := openTail(now, path)
			if err != nil {
				continue
			}
			check, ok := f.checkAt(t.file, mark.Offset)
			if ok && check == mark.Check && f.find(t.Inode) == nil && (t.Inode == mark.Inode || !sameFile && mark.Offset > 0) {
				mark.Inode = t.Inode
				t.Mark = mark
				f.add(t)
				return
			}
			t.file.Close()
		}
	}
}

func (f *Files) checkAt(file *os.File, offset int64) (check uint32, ok bool) {
	before := f.buffer[:min(max(offset, 0), checkedBytes)]
	_, err := file.ReadAt(before, offset-int64(len(before)))
	return crc32.ChecksumIEEE(before), err == nil
}

func openTail(now time.Time, path string) (*tail, error) {
	// Opening a pipe would otherwise wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &tail{Mark: Mark{Path: path, Inode: inode(info)}, file: file, active: now}, nil
}

func inode(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }
