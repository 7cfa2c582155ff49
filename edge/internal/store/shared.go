package store

import (
	"bytes"

	bolt "go.etcd.io/bbolt"
)

// sharedBucket holds the records of package share, which versions them itself.
var sharedBucket = []byte("shared")

// LoadShared returns the records that SaveShared has kept.
func (s *Store) LoadShared() (map[string][]byte, error) {
	records := map[string][]byte{}
	return records, s.db.Update(func(tx *bolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists(sharedBucket)
		if err != nil {
			return err
		}
		return b.ForEach(func(key, value []byte) error {
			records[string(key)] = bytes.Clone(value)
			return nil
		})
	})
}

// SaveShared sets these records, and deletes those that are nil. They are on disk on return.
func (s *Store) SaveShared(records map[string][]byte) error {
	changes := make([]change, 0, len(records))
	for key, value := range records {
		changes = append(changes, change{[]byte(key), value})
	}
	return s.write(sharedBucket, changes)
}
