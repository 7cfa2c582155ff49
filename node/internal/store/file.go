package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

// rewriteBatch is how many bytes one transaction of a rewrite holds in memory.
const rewriteBatch = 32 << 20

// maintain waits for any other work on the whole file to end.
func (s *Store) maintain() (done func()) {
	s.maintaining <- struct{}{}
	return func() { <-s.maintaining }
}

// freeze stops writes. Those that have waited long fail with ErrBusy, and reads go on.
func (s *Store) freeze() (thaw func()) {
	s.writing <- struct{}{}
	s.frozen.Store(true)
	return func() {
		s.frozen.Store(false)
		<-s.writing
	}
}

// Path returns the name of the file.
func (s *Store) Path() string { return s.config.Path }

// FileBytes returns the size of the file.
func (s *Store) FileBytes() int64 {
	info, err := os.Stat(s.config.Path)
	if err != nil {
		return 0
	}
	return info.Size()
}

func (s *Store) draftPath() string {
	return filepath.Join(filepath.Dir(s.config.Path), "."+filepath.Base(s.config.Path)+".draft-copy")
}

// removeDrafts removes the copies of the file that a crash left unfinished. No takedown would reach them.
func (s *Store) removeDrafts() {
	dir := filepath.Dir(s.config.Path)
	drafts, _ := fs.Glob(os.DirFS(dir), "."+filepath.Base(s.config.Path)+"*.draft-*") // No name of ours is a bad pattern.
	for _, name := range drafts {
		os.Remove(filepath.Join(dir, name))
	}
}

// hasRoom reports whether the disk can take that many bytes, and a tenth more.
func (s *Store) hasRoom(size int64) bool {
	var disk unix.Statfs_t
	return unix.Statfs(s.config.Path, &disk) == nil && float64(disk.Bavail)*float64(disk.Bsize) > 1.1*float64(size)
}

// keepOldFormat copies a file of format 1 before its first write, for an older release
// to go back to. It goes without if the copy would take over half of the free disk.
func (s *Store) keepOldFormat() error {
	if s.copyDue && s.hasRoom(2*s.FileBytes()) {
		defer s.frozen.Store(s.frozen.Swap(true))
		if err := diskfile.KeepCopy(s.config.Path, 1); err != nil {
			return err
		}
	}
	s.copyDue = false
	return nil
}

// dropOldFormat removes that copy, since it may hold what was taken down.
func (s *Store) dropOldFormat() error {
	if err := os.Remove(s.config.Path + ".format-1"); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// wipeFreePages turns the pages that no row uses into holes, which read as zeros
// and take no disk. The caller has frozen the store.
func (s *Store) wipeFreePages() error {
	// The older of bbolt's two meta pages, and any reader, may still lead to what was removed.
	if err := s.commit(func(*txn) error { return nil }); err != nil {
		return err
	}
	s.swapping.Lock()
	s.swapping.Unlock() //nolint:staticcheck // It only waits for those readers.
	file, err := os.OpenFile(s.config.Path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	err = s.db.View(func(tx *bolt.Tx) error {
		size, unused := int64(tx.DB().Info().PageSize), 2
		for id := unused; ; {
			page, err := tx.Page(id)
			switch {
			case err != nil:
				return err
			case page == nil:
				return wipe(file, int64(unused)*size, s.FileBytes())
			case page.Type == "free":
				id++
			default:
				if err := wipe(file, int64(unused)*size, int64(id)*size); err != nil {
					return err
				}
				id += 1 + page.OverflowCount
				unused = id
			}
		}
	})
	return errors.Join(err, file.Sync())
}

func wipe(file *os.File, from, to int64) error {
	if from >= to || unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, to-from) == nil {
		return nil
	}
	zeros := make([]byte, min(to-from, 1<<20))
	for ; from < to; from += int64(len(zeros)) {
		if _, err := file.WriteAt(zeros[:min(int64(len(zeros)), to-from)], from); err != nil {
			return err
		}
	}
	return nil
}

// shrink gives the disk back after the quota was lowered: by rewriting the file,
// or by making holes in it where there is no room for a second one.
func (s *Store) shrink() error {
	if !s.oversize.Swap(false) || s.FileBytes() <= s.Quota() {
		return nil
	}
	defer s.maintain()()
	usage, err := s.Usage()
	if err != nil {
		return err
	}
	defer s.freeze()()
	if !s.hasRoom(2 * usage.Bytes) {
		return s.wipeFreePages()
	}
	defer os.Remove(s.draftPath())
	if err := s.copyRows(); err != nil {
		return fmt.Errorf("shrinking the store: %w", err)
	}
	smaller, err := s.config.open(s.draftPath())
	if err != nil {
		return err
	}
	if err := os.Rename(s.draftPath(), s.config.Path); err != nil {
		return errors.Join(err, smaller.Close())
	}
	s.swapping.Lock()
	larger := s.db
	s.db = smaller
	s.swapping.Unlock()
	return errors.Join(diskfile.SyncDir(filepath.Dir(s.config.Path)), larger.Close())
}

func (s *Store) copyRows() error {
	draft, err := bolt.Open(s.draftPath(), 0o600, &bolt.Options{Timeout: time.Second, NoSync: true})
	if err != nil {
		return err
	}
	var size int64
	err = errors.Join(
		s.db.View(func(tx *bolt.Tx) error { return bolt.Compact(draft, tx.DB(), rewriteBatch) }),
		draft.View(func(tx *bolt.Tx) error { size = tx.Size(); return nil }),
	)
	// bbolt grows a file ahead of need.
	file, openErr := os.OpenFile(s.draftPath(), os.O_WRONLY, 0)
	if openErr == nil {
		defer file.Close()
		openErr = file.Truncate(size)
	}
	return errors.Join(err, openErr, draft.Sync(), draft.Close())
}

// Snapshot gives use the file as it is at one moment. A long transaction would
// stall the store once the file had to grow, so use reads a copy. Where the disk
// has no room for one, writes are refused until it returns.
func (s *Store) Snapshot(use func(size int64, content io.WriterTo) error) error {
	done := sync.OnceFunc(s.maintain())
	defer done()
	if !s.hasRoom(s.FileBytes()) {
		defer s.freeze()()
		return s.db.View(func(tx *bolt.Tx) error { return use(tx.Size(), tx) })
	}
	draft, err := os.OpenFile(s.draftPath(), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer draft.Close()
	var size int64
	err = errors.Join(os.Remove(draft.Name()), s.db.View(func(tx *bolt.Tx) (err error) {
		size, err = tx.WriteTo(draft)
		return err
	}))
	if done(); err != nil {
		return err
	}
	if _, err := draft.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return use(size, draft)
}
