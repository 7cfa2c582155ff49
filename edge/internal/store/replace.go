package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

// Keep writes the file again if it has been deleted, moved or replaced. Every save does so too.
func (s *Store) Keep() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keep()
}

// update returns nil only if the change is in the file that the next start will open.
func (s *Store) update(change func(*bolt.Tx) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.keep(); err != nil {
		return err
	}
	if err := s.file.Update(change); err != nil {
		return err
	}
	return s.keep()
}

func (s *Store) keep() error {
	cause, aside := "deleted or moved", ""
	switch found, err := os.Stat(s.path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case os.SameFile(found, s.identity):
		return nil
	default:
		// It may be a backup that someone meant to restore.
		aside = s.path + ".replaced"
		cause = "replaced by a file that is now " + aside
	}
	// A file that has lost its name can still be read through its descriptor.
	all := &reading{rows: map[string][]row{}}
	err := s.file.View(all.readAll)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(s.path), 0o700)
	}
	if err == nil {
		err = s.replace(aside, all.copyTo)
	}
	if err != nil {
		return fmt.Errorf("%s was deleted or replaced, and cannot be written again: %w", s.path, err)
	}
	if s.OnRewrite != nil {
		s.OnRewrite(cause)
	}
	return nil
}

// copyTo writes the rows as they were read, checksums included.
func (r *reading) copyTo(tx *bolt.Tx) error {
	if err := createBuckets(tx); err != nil {
		return err
	}
	for _, name := range buckets {
		for _, row := range r.rows[name] {
			if err := tx.Bucket([]byte(name)).Put(row.key, row.value); err != nil {
				return err
			}
		}
	}
	return nil
}

// replace puts a new file in place in one step. What was there is kept as aside, if that is given.
func (s *Store) replace(aside string, fill func(*bolt.Tx) error) error {
	draft := s.path + ".new"
	if err := removeIfThere(draft); err != nil {
		return err
	}
	defer os.Remove(draft)
	file, err := diskfile.OpenBolt(draft, options)
	if err != nil {
		return err
	}
	identity, err := os.Stat(draft)
	if err == nil {
		err = file.Update(fill)
	}
	if err == nil && aside != "" {
		// A link leaves no moment without a file, but another user's file can only be moved.
		if err = removeIfThere(aside); err == nil && os.Link(s.path, aside) != nil {
			err = os.Rename(s.path, aside)
		}
	}
	if err == nil {
		err = os.Rename(draft, s.path)
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	// The old file's lock has kept other daemons out until now.
	if s.file != nil {
		s.file.Close()
	}
	s.file, s.identity = file, identity
	return diskfile.SyncDir(filepath.Dir(s.path))
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
