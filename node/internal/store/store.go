// Package store keeps posts, feedback and peers in one bbolt file, under a byte
// quota. Every change is one transaction, on disk before it is reported. It
// works from location ids alone, and checks nothing but its own integrity.
package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	formatVersion = 1
	// checkBytes keeps start-up quick. The check goes from the root down, so it covers the index of a far larger file.
	checkBytes = 64 << 20
)

// The buckets, and what they map. Locations, posts, votes and usage end in a checksum.
var (
	metaBucket     = []byte("hv-edge node") // the three keys below
	locationBucket = []byte("locations")    // location: row
	postBucket     = []byte("posts")        // location, place: healed, post
	feedbackBucket = []byte("feedback")     // location, post, type: salt, bits
	orderBucket    = []byte("order")        // time of last use, location: nothing

	versionKey, usageKey, peersKey = []byte("version"), []byte("usage"), []byte("peers")
)

// Why a call fails, besides errors of the system.
var (
	ErrFull     = errors.New("the location can hold no more")
	ErrDiskFull = errors.New("the disk is full")
	ErrDamaged  = diskfile.ErrBoltDamaged
)

// Config describes a Store.
type Config struct {
	Path   string
	Quota  int64 // bytes
	NoSync bool  // for simulations: a power cut may then lose the store
}

// Store is safe for concurrent use.
type Store struct {
	db       *diskfile.Bolt
	quota    int64
	revision atomic.Uint64

	mu      sync.Mutex
	touched map[wire.Hash]wire.Millis // reads that the order bucket has yet to show
}

// Open opens or creates the store. A file that it refuses is left as it is.
func Open(config Config) (*Store, error) {
	file, err := diskfile.OpenBolt(config.Path, diskfile.BoltOptions{CheckBytes: checkBytes, NoSync: config.NoSync})
	if err != nil {
		return nil, explain(config.Path, err)
	}
	s := &Store{db: file, quota: config.Quota, touched: map[wire.Hash]wire.Millis{}}
	if err := s.prepare(); err != nil {
		_ = file.Close() // the first error is the one to report
		return nil, explain(config.Path, err)
	}
	return s, nil
}

func explain(path string, err error) error {
	if errors.Is(err, ErrDamaged) {
		return fmt.Errorf("%s: %w; move the file away to start empty, and readers will heal its posts back", path, err)
	}
	return fmt.Errorf("%s: %w", path, err)
}

// prepare writes only to a new file, so that a node can start on a full disk.
func (s *Store) prepare() error {
	isNew := false
	err := s.db.View(func(tx *bolt.Tx) error {
		if first, _ := tx.Cursor().First(); first == nil {
			isNew = true
			return nil
		}
		meta := tx.Bucket(metaBucket)
		if meta == nil {
			return errors.New("not an hv-edge node store")
		}
		if version := binary.BigEndian.Uint32(meta.Get(versionKey)); version != formatVersion {
			return fmt.Errorf("written by a newer hv-edge: format %d, and this one reads %d", version, formatVersion)
		}
		return unpack(meta.Get(usageKey), new(Usage))
	})
	if err != nil || !isNew {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		for _, name := range [][]byte{metaBucket, locationBucket, postBucket, feedbackBucket, orderBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		meta := tx.Bucket(metaBucket)
		return errors.Join(meta.Put(versionKey, binary.BigEndian.AppendUint32(nil, formatVersion)), meta.Put(usageKey, pack(Usage{})))
	})
}

// txn is a transaction with its buckets at hand.
type txn struct {
	meta, buckets, posts, feedback, order *bolt.Bucket
	usage                                 Usage
}

func within(tx *bolt.Tx, use func(*txn) error) error {
	t := &txn{
		meta: tx.Bucket(metaBucket), buckets: tx.Bucket(locationBucket), posts: tx.Bucket(postBucket),
		feedback: tx.Bucket(feedbackBucket), order: tx.Bucket(orderBucket),
	}
	if err := unpack(t.meta.Get(usageKey), &t.usage); err != nil {
		return err
	}
	return use(t)
}

func (s *Store) view(read func(*txn) error) error {
	return s.dropDamaged(s.db.View(func(tx *bolt.Tx) error { return within(tx, read) }))
}

// errUnchanged ends an update that has nothing to write, and so spares the disk.
var errUnchanged = errors.New("nothing changed")

func (s *Store) update(change func(*txn) error) error { return s.dropDamaged(s.write(change)) }

// Revision grows with every change, before that change is reported.
func (s *Store) Revision() uint64 { return s.revision.Load() }

func (s *Store) write(change func(*txn) error) error {
	defer s.revision.Add(1)
	err := s.db.Update(func(tx *bolt.Tx) error {
		return within(tx, func(t *txn) error {
			if err := change(t); err != nil {
				return err
			}
			return t.meta.Put(usageKey, pack(t.usage))
		})
	})
	switch {
	case errors.Is(err, errUnchanged):
		return nil
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%w: %w", ErrDiskFull, err)
	}
	return err
}

// Peers returns what SavePeers last took, or nil.
func (s *Store) Peers() (saved []byte, err error) {
	err = s.view(func(t *txn) error {
		saved = append(saved, t.meta.Get(peersKey)...)
		return nil
	})
	return saved, err
}

// SavePeers keeps a snapshot of the routing table. It is outside the quota.
func (s *Store) SavePeers(snapshot []byte) error {
	return s.update(func(t *txn) error { return t.meta.Put(peersKey, snapshot) })
}

// Close closes the file.
func (s *Store) Close() error { return s.db.Close() }
