package store

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// rotError is damage that is confined to one location's rows.
type rotError struct {
	location wire.Hash
	cause    error
}

func (e *rotError) Error() string { return fmt.Sprintf("bucket %v: %v", e.location, e.cause) }
func (e *rotError) Unwrap() error { return e.cause }

// dropRotten removes the location that err blames, if any, so that readers heal
// it from other servers. The call that found it still fails, and is logged.
func (s *Store) dropRotten(err error) error {
	rot, ok := errors.AsType[*rotError](err)
	if !ok {
		return err
	}
	if dropErr := s.write(func(t *txn) error { return t.drop(rot.location) }); dropErr != nil {
		return errors.Join(err, dropErr)
	}
	return fmt.Errorf("%w; it was dropped, and readers will heal it", err)
}

func (t *txn) drop(location wire.Hash) error {
	if err := errors.Join(deleteRows(t.posts, location), deleteRows(t.feedback, location)); err != nil {
		return err
	}
	if row, held, _ := t.shelf(location); held {
		return t.unshelve(location, row)
	}
	return t.unshelveUnread(location)
}

// unshelveUnread scans the store for what a lost shelf would have said.
func (t *txn) unshelveUnread(location wire.Hash) error {
	cursor := t.order.Cursor()
	for key, _ := cursor.First(); key != nil; key, _ = cursor.Next() {
		if bytes.HasSuffix(key, location[:]) {
			if err := cursor.Delete(); err != nil {
				return err
			}
			break
		}
	}
	if err := t.shelves.Delete(location[:]); err != nil {
		return err
	}
	t.usage = Usage{}
	return t.shelves.ForEach(func(_, value []byte) error {
		if row := (shelf{}); unpack(value, &row) == nil {
			t.usage.add(row, +1)
		}
		return nil
	})
}
