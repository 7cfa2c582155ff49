package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	maxTouched = 1 << 14
	// maxEvictions bounds one transaction when the quota has been lowered.
	maxEvictions = 1 << 14
)

// Usage reports what the store holds.
func (s *Store) Usage() (usage Usage, err error) {
	err = s.view(func(t *txn) error {
		usage = t.usage
		return nil
	})
	return usage, err
}

// Tidy writes down recent reads, and evicts a batch if the quota has shrunk.
// Call it now and then.
func (s *Store) Tidy() error {
	return s.update(func(t *txn) error {
		touched := s.takeTouched()
		if len(touched) == 0 && t.usage.Bytes <= s.quota {
			return errUnchanged
		}
		if err := t.reorder(touched); err != nil {
			return err
		}
		return t.evict(s.quota, wire.Hash{})
	})
}

// change edits one location, and makes room for it at the cost of those that
// have gone unused the longest.
func (s *Store) change(location wire.Hash, now time.Time, edit func(*txn, *bucketRow) error) error {
	return s.update(func(t *txn) error {
		before, held, err := t.bucketRow(location)
		if err != nil {
			return err
		}
		row := before
		if err := edit(t, &row); err != nil {
			return err
		}
		if row.cost() > s.quota {
			return ErrFull
		}
		if held {
			if err := t.deleteRow(location, before); err != nil {
				return err
			}
		}
		row.Used = wire.MillisOf(now)
		if err := t.putRow(location, row); err != nil || t.usage.Bytes <= s.quota {
			return err
		}
		if err := t.reorder(s.takeTouched()); err != nil {
			return err
		}
		return t.evict(s.quota, location)
	})
}

func (s *Store) touch(location wire.Hash, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, noted := s.touched[location]; noted || len(s.touched) < maxTouched {
		s.touched[location] = wire.MillisOf(now)
	}
}

func (s *Store) takeTouched() map[wire.Hash]wire.Millis {
	s.mu.Lock()
	defer s.mu.Unlock()
	touched := s.touched
	s.touched = map[wire.Hash]wire.Millis{}
	return touched
}

func (t *txn) bucketRow(location wire.Hash) (row bucketRow, held bool, err error) {
	value := t.buckets.Get(location[:])
	if value == nil {
		return row, false, nil
	}
	if err := unpack(value, &row); err != nil {
		return row, false, &damageError{location, err}
	}
	return row, true, nil
}

func orderKey(location wire.Hash, row bucketRow) []byte {
	return append(row.Used.Bytes(), location[:]...)
}

func (t *txn) putRow(location wire.Hash, row bucketRow) error {
	t.usage.add(row, +1)
	return errors.Join(t.buckets.Put(location[:], pack(row)), t.order.Put(orderKey(location, row), nil))
}

func (t *txn) deleteRow(location wire.Hash, row bucketRow) error {
	t.usage.add(row, -1)
	return errors.Join(t.buckets.Delete(location[:]), t.order.Delete(orderKey(location, row)))
}

func (t *txn) reorder(touched map[wire.Hash]wire.Millis) error {
	for location, used := range touched {
		row, held, err := t.bucketRow(location)
		if err != nil {
			return err
		}
		if !held || used <= row.Used {
			continue
		}
		if err := t.deleteRow(location, row); err != nil {
			return err
		}
		row.Used = used
		if err := t.putRow(location, row); err != nil {
			return err
		}
	}
	return nil
}

func (t *txn) evict(quota int64, spared wire.Hash) error {
	// Victims are listed first, since a cursor does not survive deletions.
	victims := map[wire.Hash]bucketRow{}
	excess, cursor := t.usage.Bytes-quota, t.order.Cursor()
	for key, _ := cursor.First(); key != nil && excess > 0 && len(victims) < maxEvictions; key, _ = cursor.Next() {
		if location := wire.Hash(key[8:]); location != spared {
			row, held, err := t.bucketRow(location)
			if !held {
				return cmp.Or[error](err, &damageError{location, fmt.Errorf("%w: its row is missing", ErrDamaged)})
			}
			victims[location] = row
			excess -= row.cost()
		}
	}
	for location, row := range victims {
		if err := errors.Join(t.deleteRow(location, row), deleteRows(t.posts, location), deleteRows(t.feedback, location)); err != nil {
			return err
		}
	}
	return nil
}

func deleteRows(bucket *bolt.Bucket, location wire.Hash) error {
	var keys [][]byte
	for key := range rowsOf(bucket, location) {
		keys = append(keys, bytes.Clone(key))
	}
	for _, key := range keys {
		if err := bucket.Delete(key); err != nil {
			return err
		}
	}
	return nil
}
