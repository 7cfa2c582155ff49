package diskfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Why a call on a bbolt file fails, besides errors of the system and the caller's own.
var (
	ErrBoltDamaged = errors.New("the store is damaged")
	ErrInUse       = errors.New("in use by another process")
)

// BoltOptions adjust a Bolt.
type BoltOptions struct {
	// CheckBytes bounds how much OpenBolt reads to check the file's pages, from the root down.
	CheckBytes int64
	NoSync     bool
}

// Bolt is a bbolt file that may be damaged. bbolt checks only its two meta pages, and
// other damage causes a panic, a fault in its memory map or an endless loop.
// Here each of those is an error. It is safe for concurrent use.
type Bolt struct {
	db     *bolt.DB
	handle *os.File
	// writing keeps a writer from waiting on bbolt's own lock, which a panic may never release.
	writing sync.Mutex

	beginning sync.Mutex
	// stuck is why a transaction could not begin. bbolt then keeps its locks for good.
	stuck error
}

// OpenBolt opens or creates the file. One that it refuses is left as it is.
func OpenBolt(path string, options BoltOptions) (*Bolt, error) {
	f := new(Bolt)
	err := catchPanics(func() (err error) {
		f.db, err = bolt.Open(path, 0o600, &bolt.Options{
			Timeout: time.Second, FreelistType: bolt.FreelistMapType, NoSync: options.NoSync, NoGrowSync: options.NoSync,
			OpenFile: func(path string, flag int, mode os.FileMode) (_ *os.File, err error) {
				f.handle, err = os.OpenFile(path, flag, mode)
				return f.handle, err
			},
		})
		return classify(err)
	})
	if err != nil {
		f.abandon()
		return nil, err
	}
	if err := check(f.handle, options.CheckBytes); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// classify tells bad contents from a failure to reach good ones.
func classify(err error) error {
	_, isPathError := errors.AsType[*fs.PathError](err)
	_, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return ErrInUse
	case err == nil, isPathError, isErrno:
		return err
	}
	return fmt.Errorf("%w: %w", ErrBoltDamaged, err)
}

func catchPanics(do func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrBoltDamaged, cause)
		}
	}()
	return do()
}

func (f *Bolt) begin(writable bool) (tx *bolt.Tx, err error) {
	f.beginning.Lock()
	defer f.beginning.Unlock()
	if f.stuck != nil {
		return nil, f.stuck
	}
	err = catchPanics(func() (err error) {
		tx, err = f.db.Begin(writable)
		return err
	})
	if errors.Is(err, ErrBoltDamaged) {
		f.stuck = err
	}
	return tx, err
}

// View runs read in a transaction.
func (f *Bolt) View(read func(*bolt.Tx) error) error { return f.run(false, read) }

// Update commits what change does, unless it fails.
func (f *Bolt) Update(change func(*bolt.Tx) error) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	return f.run(true, func(tx *bolt.Tx) error {
		if err := change(tx); err != nil {
			return err
		}
		return tx.Commit()
	})
}

func (f *Bolt) run(writable bool, use func(*bolt.Tx) error) error {
	tx, err := f.begin(writable)
	if err != nil {
		return err
	}
	return catchPanics(func() error {
		// Unlike the clean-up of bbolt's Update, this reads no page, and so cannot panic again.
		defer func() { _ = tx.Rollback() }() // It fails only after a commit.
		return use(tx)
	})
}

// Close releases the file.
func (f *Bolt) Close() error {
	f.beginning.Lock()
	defer f.beginning.Unlock()
	if f.stuck != nil {
		f.abandon()
		return nil
	}
	return f.db.Close()
}

// abandon unlocks and closes a file that bbolt may have left open. Its memory map stays, and would keep the lock.
func (f *Bolt) abandon() {
	if f.handle != nil {
		_ = syscall.Flock(int(f.handle.Fd()), syscall.LOCK_UN)
		f.handle.Close()
	}
}
