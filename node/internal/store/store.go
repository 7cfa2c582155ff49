// Package store keeps posts, feedback and peers in one bbolt file, under a byte
// quota. Every change is one transaction, on disk before it is reported. It
// works from location ids alone, and checks nothing but its own integrity.
package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const formatVersion = 1

// The buckets, and what they map. Shelves, posts, votes and usage end in a checksum.
var (
	metaBucket     = []byte("hv-edge node") // the three keys below
	shelfBucket    = []byte("locations")    // location: shelf
	postBucket     = []byte("posts")        // location, place: healed, post
	feedbackBucket = []byte("feedback")     // location, post, type: salt, bits
	orderBucket    = []byte("order")        // time of last use, location: nothing

	versionKey, usageKey, peersKey = []byte("version"), []byte("usage"), []byte("peers")
)

// Why a call fails, besides errors of the system.
var (
	ErrFull     = errors.New("the location can hold no more")
	ErrDiskFull = errors.New("the disk is full")
	ErrDamaged  = errors.New("the store is damaged")
)

// Config describes a Store.
type Config struct {
	Path   string
	Quota  int64 // bytes
	NoSync bool  // for simulations: a power cut may then lose the store
}

// Store is safe for concurrent use.
type Store struct {
	db    *bolt.DB
	quota int64

	mu      sync.Mutex
	touched map[wire.Hash]wire.Millis // reads that the order bucket has yet to show
}

// Open opens or creates the store. A file that it refuses is left as it is.
func Open(config Config) (*Store, error) {
	s := &Store{quota: config.Quota, touched: map[wire.Hash]wire.Millis{}}
	var file *os.File
	err := guarded(func() (err error) {
		s.db, err = bolt.Open(config.Path, 0o600, &bolt.Options{
			Timeout: time.Second, FreelistType: bolt.FreelistMapType, NoSync: config.NoSync, NoGrowSync: config.NoSync,
			OpenFile: func(path string, flag int, mode os.FileMode) (_ *os.File, err error) {
				file, err = os.OpenFile(path, flag, mode)
				return file, err
			},
		})
		if err != nil {
			return err
		}
		return s.prepare()
	})
	if err == nil {
		return s, nil
	}
	if s.db != nil {
		_ = s.db.Close() // the first error is the one to report
	} else if file != nil {
		_ = file.Close() // bbolt leaves it open if it panics
	}
	return nil, fmt.Errorf("%s: %w", config.Path, explain(err))
}

func explain(err error) error {
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return errors.New("in use by another process")
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum), errors.Is(err, bolterrors.ErrVersionMismatch):
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if errors.Is(err, ErrDamaged) {
		return fmt.Errorf("%w; move the file away to start empty, and readers will heal its posts back", err)
	}
	return err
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
		_, err := begin(tx)
		return err
	})
	if err != nil || !isNew {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		for _, name := range [][]byte{metaBucket, shelfBucket, postBucket, feedbackBucket, orderBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		meta := tx.Bucket(metaBucket)
		return errors.Join(meta.Put(versionKey, binary.BigEndian.AppendUint32(nil, formatVersion)), meta.Put(usageKey, pack(Usage{})))
	})
}

// guarded turns bbolt's ways of meeting a damaged page, a panic or a fault in
// its memory map, into an error.
func guarded(do func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	return do()
}

// txn is a transaction with its buckets at hand.
type txn struct {
	meta, shelves, posts, feedback, order *bolt.Bucket
	usage                                 Usage
}

func begin(tx *bolt.Tx) (*txn, error) {
	t := &txn{
		meta: tx.Bucket(metaBucket), shelves: tx.Bucket(shelfBucket), posts: tx.Bucket(postBucket),
		feedback: tx.Bucket(feedbackBucket), order: tx.Bucket(orderBucket),
	}
	return t, unpack(t.meta.Get(usageKey), &t.usage)
}

func (s *Store) view(read func(*txn) error) error {
	return s.dropRotten(guarded(func() error {
		return s.db.View(func(tx *bolt.Tx) error {
			t, err := begin(tx)
			if err != nil {
				return err
			}
			return read(t)
		})
	}))
}

// errUnchanged ends an update that has nothing to write, and so spares the disk.
var errUnchanged = errors.New("nothing changed")

func (s *Store) update(change func(*txn) error) error { return s.dropRotten(s.write(change)) }

func (s *Store) write(change func(*txn) error) error {
	err := guarded(func() error {
		return s.db.Update(func(tx *bolt.Tx) error {
			t, err := begin(tx)
			if err != nil {
				return err
			}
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
