package history

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

const (
	day = 24 * time.Hour
	// A file is closed at this size, or at a sixteenth of the whole history's.
	fileBytes = 4 << 20
	// No file of ours is longer, even with one block too many.
	longestFile = 32 << 20
	// The history leaves this much of the disk, or a twentieth, to the ban table.
	spareBytes = 64 << 20

	// A file is written in small blocks. Once closed, it is written again in large ones, and its mode says so.
	openMode, packedMode fs.FileMode = 0o600, 0o400
)

var format = diskfile.Format{Name: "history", Version: 1}

// file holds records of one day in UTC, and is named like 2026-03-01.000002.
type file struct {
	path   string
	day    time.Time
	number int
	size   int64
	packed bool
}

// list returns the files, oldest first.
func (s *Store) list() (files []file, err error) {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		date, digits, _ := strings.Cut(entry.Name(), ".")
		day, dayErr := time.Parse(time.DateOnly, date)
		number, numberErr := strconv.Atoi(digits)
		if info, err := entry.Info(); errors.Join(err, dayErr, numberErr) == nil && info.Mode().IsRegular() {
			files = append(files, file{filepath.Join(s.dir, entry.Name()), day, number, info.Size(), info.Mode().Perm()&0o200 == 0})
		}
	}
	return files, err
}

// write appends records of one day. If it fails, the file is as it was.
func (s *Store) write(day time.Time, records []control.Record, mostBytes int64) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	var disk unix.Statfs_t
	if unix.Statfs(s.dir, &disk) == nil && disk.Blocks > 0 && disk.Bavail < min(disk.Blocks/20, spareBytes/uint64(max(1, disk.Bsize))) {
		return errors.New("the disk is nearly full")
	}
	data := encode(records)
	out, err := os.OpenFile(s.current.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil || !s.current.day.Equal(day) || s.current.size >= min(fileBytes, mostBytes/16) {
		out.Close()
		if out, err = s.create(day); err != nil {
			return err
		}
	}
	defer out.Close()
	if s.current.size == 0 {
		data = append(format.Header(), data...)
	}
	if _, err = out.Write(data); err == nil {
		err = out.Sync()
	}
	if err != nil {
		return errors.Join(err, out.Truncate(s.current.size))
	}
	s.current.size += int64(len(data))
	return nil
}

func (s *Store) create(day time.Time) (*os.File, error) {
	files, err := s.list()
	if err != nil {
		return nil, err
	}
	next := file{day: day, number: 1}
	for _, f := range files {
		if f.day.Equal(day) {
			next.number = max(next.number, f.number+1)
		}
	}
	next.path = filepath.Join(s.dir, fmt.Sprintf("%s.%06d", day.Format(time.DateOnly), next.number))
	out, err := os.OpenFile(next.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_EXCL, openMode)
	if err == nil {
		s.current, s.tidyAt = next, time.Time{}
	}
	return out, err
}

// read reuses buffer. A file that has gone is empty.
func read(path string, buffer []byte) ([]byte, error) {
	in, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return buffer[:0], nil
	} else if err != nil {
		return nil, err
	}
	defer in.Close()
	content := bytes.NewBuffer(buffer[:0])
	if _, err := content.ReadFrom(io.LimitReader(in, longestFile)); err != nil {
		return nil, err
	}
	// A header that is merely damaged costs nothing, since each block has its checksum.
	var version uint64
	if _, err := fmt.Fscanf(bytes.NewReader(content.Bytes()), "hv-edge history %d\n", &version); err == nil && version > format.Version {
		return nil, fmt.Errorf("%s was written by a newer hv-edge: it has format %d, and this one reads %d; move it away", path, version, format.Version)
	}
	return content.Bytes(), nil
}

// rewrite packs a file without the unwanted records, and counts those. They all overlap prefix, if that is set.
func (s *Store) rewrite(f file, prefix netip.Prefix, unwanted func(*control.Record) bool) (removed int, err error) {
	s.disk.Lock()
	defer s.disk.Unlock()
	data, err := read(f.path, make([]byte, 0, min(f.size, longestFile)+bytes.MinRead))
	if err != nil {
		return 0, err
	}
	for b := range blocks(data) {
		b.each(prefix, func(r *control.Record) bool {
			if unwanted(r) {
				removed++
			}
			return true
		})
	}
	if removed == 0 && (f.packed || f.path == s.current.path) {
		return 0, nil
	}
	var packed []byte
	var kept []control.Record
	for b := range blocks(data) {
		b.each(netip.Prefix{}, func(r *control.Record) bool {
			if !unwanted(r) {
				kept = append(kept, *r)
			}
			if len(kept) == blockRecords {
				packed, kept = append(packed, encode(kept)...), kept[:0]
			}
			return true
		})
	}
	if len(kept) > 0 {
		packed = append(packed, encode(kept)...)
	}
	if f.path == s.current.path {
		s.current = file{}
	}
	if packed == nil {
		return removed, remove(f.path)
	}
	return removed, diskfile.Replace(f.path, slices.Concat(format.Header(), packed), packedMode)
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// trim deletes the oldest files until the rest fit, with room for one more. The caller holds s.disk.
func (s *Store) trim(mostBytes int64) error {
	const leastOnDisk = 4096
	files, err := s.list()
	var total int64
	for _, f := range slices.Backward(files) {
		if total += max(f.size, leastOnDisk); total > mostBytes-mostBytes/16 {
			err = errors.Join(err, remove(f.path))
		}
	}
	return err
}

// tidy removes what is too old, and packs the files that are closed.
func (s *Store) tidy(now time.Time, keep Retention) error {
	s.disk.Lock()
	if keep.For == 0 {
		keep.Bytes = 0
	}
	// A crash may have left a copy of what is later erased or outdated.
	drafts, _ := fs.Glob(os.DirFS(s.dir), ".*.draft-*") // The pattern is valid.
	for _, name := range drafts {
		os.Remove(filepath.Join(s.dir, name))
	}
	trimErr := s.trim(keep.Bytes)
	files, err := s.list()
	current := s.current.path
	s.disk.Unlock()

	oldest := now.Add(-keep.For)
	for _, f := range files {
		var failure error
		if f.day.Add(day).Before(oldest) {
			failure = remove(f.path)
		} else if f.day.Before(oldest) || !f.packed && f.path != current {
			_, failure = s.rewrite(f, netip.Prefix{}, func(r *control.Record) bool { return r.Time.Before(oldest) })
		}
		err = cmp.Or(err, failure)
	}
	return cmp.Or(trimErr, err)
}
