package store

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// damageError is damage that is confined to one location's rows.
type damageError struct {
	location wire.Hash
	cause    error
}

func (e *damageError) Error() string { return fmt.Sprintf("bucket %v: %v", e.location, e.cause) }
func (e *damageError) Unwrap() error { return e.cause }

// dropDamaged removes the location that err blames, if any, so that other
// servers heal it. The call that found it still fails, and is logged.
func (s *Store) dropDamaged(err error) error {
	damage, ok := errors.AsType[*damageError](err)
	if !ok {
		return err
	}
	if dropErr := s.write(func(t *txn) error { return t.drop(damage.location) }); dropErr != nil {
		return errors.Join(err, dropErr)
	}
	return fmt.Errorf("%w; it was dropped, and other servers will heal it", err)
}

func (t *txn) drop(location wire.Hash) error {
	if err := errors.Join(deleteRows(t.posts, location), deleteRows(t.feedback, location), t.fields.Delete(location[:])); err != nil {
		return err
	}
	if row, held, _ := t.bucketRow(location); held {
		return t.deleteRow(location, row)
	}
	return t.deleteDamagedRow(location)
}

// deleteDamagedRow scans the store for what a lost row would have said.
func (t *txn) deleteDamagedRow(location wire.Hash) error {
	cursor := t.order.Cursor()
	for key, _ := cursor.First(); key != nil; key, _ = cursor.Next() {
		if bytes.HasSuffix(key, location[:]) {
			if err := cursor.Delete(); err != nil {
				return err
			}
			break
		}
	}
	if err := t.buckets.Delete(location[:]); err != nil {
		return err
	}
	t.usage = Usage{}
	return t.buckets.ForEach(func(_, value []byte) error {
		if row := (bucketRow{}); unpack(value, &row) == nil {
			t.usage.add(row, +1)
		}
		return nil
	})
}
