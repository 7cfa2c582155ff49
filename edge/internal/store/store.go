// Package store keeps bans, their history and the operator's allow list in one bbolt file.
package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

const (
	formatVersion = 2

	metaBucket, versionKey, clockKey = "meta", "version", "clock"
	// Both are keyed by prefix, as text.
	bansBucket, allowBucket = "bans", "allow"
	// sharedBucket holds the records of package share, which versions them itself.
	sharedBucket = "shared"
)

// Store is safe for concurrent use.
type Store struct {
	path string
	// OnRewrite, if set, hears that the file was taken away and has been written again.
	OnRewrite func(cause string)

	mu   sync.Mutex // guards file and identity
	file *diskfile.Bolt
	// identity tells file from another at its path.
	identity fs.FileInfo
	// opened is the moment of Open.
	opened clockRecord
	// notedSkew is the skew as of the last step that NoteStep has seen.
	notedSkew time.Duration
}

// SaveBans writes what the table now holds for these prefixes. It is on disk on return.
func (s *Store) SaveBans(now time.Time, table *bans.Table, prefixes []netip.Prefix) (err error) {
	clock, rows := s.opened.later(now), make([]row, len(prefixes))
	for i, prefix := range prefixes {
		var records []banRecord
		for _, ban := range table.At(prefix) {
			if ban.Origin.Own() {
				records = append(records, recordOf(clock, ban))
			}
		}
		if records == nil {
			rows[i].key = []byte(prefix.String())
		} else if rows[i], err = encode(prefix, records); err != nil {
			return err
		}
	}
	return s.write(clock, bansBucket, rows)
}

// SaveAllowed adds and removes allow entries. They are on disk on return.
func (s *Store) SaveAllowed(now time.Time, put []bans.AllowEntry, remove []netip.Prefix) (err error) {
	clock, rows := s.opened.later(now), make([]row, len(put))
	for i, e := range put {
		if rows[i], err = encode(e.Prefix, allowRecord{Expires: clock.toStore(e.Expires)}); err != nil {
			return err
		}
	}
	for _, prefix := range remove {
		rows = append(rows, row{key: []byte(prefix.String())})
	}
	return s.write(clock, allowBucket, rows)
}

// SaveShared sets these records, and deletes those that are nil. They are on disk on return.
func (s *Store) SaveShared(now time.Time, records map[string][]byte) error {
	rows := make([]row, 0, len(records))
	for key, value := range records {
		rows = append(rows, row{[]byte(key), value})
	}
	return s.write(s.opened.later(now), sharedBucket, rows)
}

// NoteStep writes down a step of the wall clock, if there has been one, and returns it.
// After a reboot it could not be told from a wait. Only one goroutine may call it.
func (s *Store) NoteStep(now time.Time) (step time.Duration, err error) {
	clock := s.opened.later(now)
	if step = clock.Skew - s.notedSkew; step.Abs() < leastStep {
		return 0, nil
	}
	if err := s.update(func(tx *bolt.Tx) error { return putClock(tx, clock) }); err != nil {
		return 0, err
	}
	s.notedSkew = clock.Skew
	return step, nil
}

func (s *Store) write(clock clockRecord, bucket string, rows []row) error {
	if len(rows) == 0 {
		return nil
	}
	return s.update(func(tx *bolt.Tx) error { return errors.Join(put(tx, bucket, rows), putClock(tx, clock)) })
}

func putClock(tx *bolt.Tx, clock clockRecord) error {
	value, err := json.Marshal(clock)
	if err != nil {
		return err
	}
	return put(tx, metaBucket, []row{{[]byte(clockKey), value}})
}

func put(tx *bolt.Tx, bucket string, rows []row) (err error) {
	// bbolt splits pages only at commit, so a large batch in random order takes quadratic time.
	slices.SortFunc(rows, func(a, b row) int { return bytes.Compare(a.key, b.key) })
	b := tx.Bucket([]byte(bucket))
	for _, r := range rows {
		if r.value == nil {
			err = b.Delete(r.key)
		} else {
			err = b.Put(r.key, r.sealed())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Close releases the file.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.file.Close()
}
