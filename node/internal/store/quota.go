package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	maxTouched = 1 << 14
	// maxEvictions bounds one transaction when the quota has been lowered.
	maxEvictions = 1 << 14
	// quickRewrite is how many bytes can be copied while an operator waits.
	quickRewrite = 256 << 20
)

// Usage reports what the store holds.
func (s *Store) Usage() (usage Usage, err error) {
	err = s.view(func(t *txn) error {
		usage = t.usage
		return nil
	})
	return usage, err
}

// Evicted reports what the quota has cost since Open.
func (s *Store) Evicted() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.evicted
}

// Quota returns the quota in force.
func (s *Store) Quota() int64 { return s.quota.Load() }

// SetQuota evicts down to a new quota. A small file shrinks at once, and a large one at the next Tidy.
func (s *Store) SetQuota(quota int64) error {
	if s.quota.Swap(quota) > quota {
		s.oversize.Store(true)
	}
	if err := s.fit(); err != nil {
		return err
	}
	if usage, err := s.Usage(); err != nil || usage.Bytes > quickRewrite {
		return err
	}
	return s.shrink()
}

// Tidy writes down recent reads, and finishes what a lower quota or a takedown has begun.
// Call it now and then.
func (s *Store) Tidy() error { return errors.Join(s.fit(), s.finishPurge(), s.shrink()) }

func (s *Store) fit() (err error) {
	for over := true; over && err == nil; {
		err = s.update(func(t *txn) error {
			touched := s.takeTouched()
			if over = t.usage.Bytes > s.Quota(); over {
				s.oversize.Store(true)
			} else if len(touched) == 0 {
				return errUnchanged
			}
			if err := t.reorder(touched); err != nil {
				return err
			}
			err := t.evict(s.Quota(), nil)
			over = t.evicted.Locations == maxEvictions
			return err
		})
	}
	return err
}

// change edits one location, and makes room for it at the cost of those that
// have gone unused the longest. If it has gone unused longer still, there is no room.
func (s *Store) change(l bucket.Location, used time.Time, edit func(*txn, *bucketRow) error) error {
	location, quota := l.ID, s.Quota()
	return s.update(func(t *txn) error {
		before, held, err := t.bucketRow(location)
		if err != nil {
			return err
		}
		row := before
		if err := edit(t, &row); err != nil {
			return err
		}
		if row.cost() > quota {
			return ErrFull
		}
		if held {
			if err := t.deleteRow(location, before); err != nil {
				return err
			}
		}
		// Older rows may hold posts that were never opened, which is for Locate to do.
		if !held && l.Span != 0 {
			if err := t.fields.Put(location[:], pack(l)); err != nil {
				return err
			}
		}
		row.Used = max(row.Used, wire.MillisOf(used))
		if err := t.putRow(location, row); err != nil || t.usage.Bytes <= quota {
			return err
		}
		if err := t.reorder(s.takeTouched()); err != nil {
			return err
		}
		if first, _ := t.order.Cursor().First(); !held && row.Used < wire.MillisOf(time.Now().Add(-time.Minute)) && bytes.HasSuffix(first, location[:]) {
			return ErrFull
		}
		return t.evict(quota, &location)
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

func (t *txn) evict(quota int64, spared *wire.Hash) error {
	// Victims are listed first, since a cursor does not survive deletions.
	victims := map[wire.Hash]bucketRow{}
	excess, cursor := t.usage.Bytes-quota, t.order.Cursor()
	for key, _ := cursor.First(); key != nil && excess > 0 && len(victims) < maxEvictions; key, _ = cursor.Next() {
		if location := wire.Hash(key[8:]); spared == nil || location != *spared {
			row, held, err := t.bucketRow(location)
			if !held {
				return cmp.Or[error](err, &damageError{location, fmt.Errorf("%w: its row is missing", ErrDamaged)})
			}
			victims[location] = row
			excess -= row.cost()
		}
	}
	for location, row := range victims {
		t.evicted.add(row, +1)
		if err := t.drop(location); err != nil {
			return err
		}
	}
	return nil
}

func deleteRows(rows *bolt.Bucket, location wire.Hash) error {
	var keys [][]byte
	for key := range rowsOf(rows, location) {
		keys = append(keys, bytes.Clone(key))
	}
	for _, key := range keys {
		if err := rows.Delete(key); err != nil {
			return err
		}
	}
	return nil
}
