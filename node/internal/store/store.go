// Package store keeps posts, feedback and peers in one bbolt file, under a byte
// quota. Every change is one transaction, on disk before it is reported. It
// needs no more than a location's id, and checks nothing but its own integrity.
package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	formatVersion = 2
	// checkBytes keeps start-up quick. The check goes from the root down, so it covers the index of a far larger file.
	checkBytes = 64 << 20
	// writePatience is how long a write waits for the file to be copied or rewritten.
	writePatience = 2 * time.Second
)

// The buckets, and what they map. Locations, posts, votes and usage end in a checksum.
var (
	metaBucket     = []byte("hv-edge node") // the keys below
	locationBucket = []byte("locations")    // location: row
	postBucket     = []byte("posts")        // location, place: flags, post, and its author and time if known
	feedbackBucket = []byte("feedback")     // location, post, type: salt, bits
	orderBucket    = []byte("order")        // time of last use, location: nothing
	// Format 2 adds this.
	fieldsBucket = []byte("fields") // location: the fields that hash to it

	versionKey, usageKey, peersKey = []byte("version"), []byte("usage"), []byte("peers")
	// purgedKey holds the digest of the takedowns of which the file has no trace.
	purgedKey = []byte("purged")
)

// Why a call fails, besides errors of the system.
var (
	ErrFull     = errors.New("the location can hold no more")
	ErrDiskFull = errors.New("the disk is full")
	ErrBusy     = errors.New("the store is being copied or rewritten")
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
	config   Config
	quota    atomic.Int64
	revision atomic.Uint64

	// The locks are taken in this order.
	maintaining chan struct{} // held while the whole file is copied, rewritten or wiped
	writing     chan struct{}
	frozen      atomic.Bool  // writing is held for long
	swapping    sync.RWMutex // guards db, and is held for reading by each transaction
	db          *diskfile.Bolt
	copyDue     bool // the file is of format 1, and has not been copied; guarded by writing

	oversize  atomic.Bool // a lower quota has left the file larger than it need be
	takedowns atomic.Pointer[takedowns]

	mu      sync.Mutex
	touched map[wire.Hash]wire.Millis // reads that the order bucket has yet to show
	evicted Usage
}

// Open opens or creates the store. A file that it refuses is left as it is.
func Open(config Config) (*Store, error) {
	file, err := config.open(config.Path)
	if err != nil {
		return nil, explain(config.Path, err)
	}
	s := &Store{
		config: config, db: file, touched: map[wire.Hash]wire.Millis{},
		maintaining: make(chan struct{}, 1), writing: make(chan struct{}, 1),
	}
	s.quota.Store(config.Quota)
	if err = s.prepare(); err != nil {
		err = explain(config.Path, err)
	} else {
		err = s.loadTakedowns()
	}
	if err != nil {
		_ = file.Close() // the first error is the one to report
		return nil, err
	}
	s.removeDrafts()
	return s, nil
}

func (c Config) open(path string) (*diskfile.Bolt, error) {
	return diskfile.OpenBolt(path, diskfile.BoltOptions{CheckBytes: checkBytes, NoSync: c.NoSync})
}

func explain(path string, err error) error {
	if errors.Is(err, ErrDamaged) {
		return fmt.Errorf("%s: %w; move the file away to start empty, and the other keepers will heal its posts back", path, err)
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
		version := binary.BigEndian.Uint32(meta.Get(versionKey))
		if version == 0 || version > formatVersion {
			return diskfile.Newer(s.config.Path, int(version), formatVersion)
		}
		s.copyDue = version < formatVersion
		return within(tx, func(*txn) error { return nil })
	})
	if err != nil || !isNew {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		if err := upgrade(tx); err != nil {
			return err
		}
		return tx.Bucket(metaBucket).Put(usageKey, pack(Usage{}))
	})
}

var allBuckets = [][]byte{metaBucket, locationBucket, postBucket, feedbackBucket, orderBucket, fieldsBucket}

// upgrade brings an empty file, or one of format 1, to this format. No row needs rewriting.
func upgrade(tx *bolt.Tx) error {
	if tx.Bucket(fieldsBucket) != nil {
		return nil
	}
	for _, name := range allBuckets {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(versionKey, binary.BigEndian.AppendUint32(nil, formatVersion))
}

// txn is a transaction with its buckets at hand.
type txn struct {
	meta, buckets, posts, feedback, order *bolt.Bucket
	fields                                *bolt.Bucket // nil until a store of format 1 is first written to
	usage, evicted                        Usage
}

func within(tx *bolt.Tx, use func(*txn) error) error {
	t := &txn{
		meta: tx.Bucket(metaBucket), buckets: tx.Bucket(locationBucket), posts: tx.Bucket(postBucket),
		feedback: tx.Bucket(feedbackBucket), order: tx.Bucket(orderBucket),
		fields: tx.Bucket(fieldsBucket),
	}
	if err := unpack(t.meta.Get(usageKey), &t.usage); err != nil {
		return err
	}
	return use(t)
}

func (s *Store) view(read func(*txn) error) error {
	return s.dropDamaged(s.viewFile(func(tx *bolt.Tx) error { return within(tx, read) }))
}

func (s *Store) viewFile(read func(*bolt.Tx) error) error {
	s.swapping.RLock()
	defer s.swapping.RUnlock()
	return s.db.View(read)
}

// errUnchanged ends an update that has nothing to write, and so spares the disk.
var errUnchanged = errors.New("nothing changed")

func (s *Store) update(change func(*txn) error) error { return s.dropDamaged(s.write(change)) }

// Revision grows with every change, before that change is reported.
func (s *Store) Revision() uint64 { return s.revision.Load() }

func (s *Store) write(change func(*txn) error) error {
	for {
		select {
		case s.writing <- struct{}{}:
			defer func() { <-s.writing }()
			return s.commit(change)
		case <-time.After(writePatience):
			if s.frozen.Load() {
				return ErrBusy
			}
		}
	}
}

// commit is for the holder of s.writing.
func (s *Store) commit(change func(*txn) error) error {
	if err := s.keepOldFormat(); err != nil {
		return err
	}
	defer s.revision.Add(1)
	var evicted Usage
	err := s.db.Update(func(tx *bolt.Tx) error {
		if err := upgrade(tx); err != nil {
			return err
		}
		return within(tx, func(t *txn) error {
			if err := change(t); err != nil {
				return err
			}
			evicted = t.evicted
			return t.meta.Put(usageKey, pack(t.usage))
		})
	})
	switch {
	case err == nil:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.evicted = s.evicted.plus(evicted, +1)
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
func (s *Store) Close() error {
	defer s.maintain()()
	return s.db.Close()
}
