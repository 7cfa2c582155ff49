// Package ledger keeps a small value in a private file that several processes
// may change at once.
package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

const maxSize = 4 << 20

// Ledger holds a T, which must survive JSON. It is safe for concurrent use.
type Ledger[T any] struct {
	dir    string
	format diskfile.Format
	// expendable means that a damaged file counts as none.
	expendable bool

	mu       sync.Mutex
	inMemory T
}

// New returns the ledger with that file name. With no dir, it lives in memory.
func New[T any](dir, name string, version uint64) *Ledger[T] {
	return &Ledger[T]{dir: dir, format: diskfile.Format{Name: name, Version: version}}
}

// Expendable is New for a value that can be learnt again: a damaged file is replaced.
func Expendable[T any](dir, name string, version uint64) *Ledger[T] {
	l := New[T](dir, name, version)
	l.expendable = true
	return l
}

// Update lets change see and alter the value, while no one else can. The value
// starts as T's zero.
func (l *Ledger[T]) Update(change func(*T)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dir == "" {
		change(&l.inMemory)
		return nil
	}
	if err := l.updateFile(change); err != nil {
		return fmt.Errorf("saved state: %w", err)
	}
	return nil
}

func (l *Ledger[T]) updateFile(change func(*T)) error {
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	// The file itself is replaced on each write, so the lock is on its folder.
	dir, err := os.Open(l.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", l.dir, err)
	}

	path := filepath.Join(l.dir, l.format.Name)
	value, before, err := l.read(path)
	if lost := errors.Is(err, fs.ErrNotExist) || l.expendable && errors.Is(err, diskfile.ErrDamaged); err != nil && !lost {
		return err
	}
	change(&value)
	after, err := json.Marshal(value)
	if err != nil || bytes.Equal(before, after) {
		return err
	}
	return l.format.Replace(path, after)
}

func (l *Ledger[T]) read(path string) (zero T, body []byte, err error) {
	if body, err = l.format.Read(path, maxSize); err != nil {
		return zero, nil, err
	}
	var value T
	decoder := json.NewDecoder(bytes.NewReader(body))
	if !l.expendable {
		// A damaged name would read as a missing value, which the next write would replace.
		decoder.DisallowUnknownFields()
	}
	if err := decoder.Decode(&value); err != nil {
		return zero, nil, fmt.Errorf("%s: %w: %w", path, diskfile.ErrDamaged, err)
	}
	if decoder.More() {
		return zero, nil, fmt.Errorf("%s: %w: more follows its value", path, diskfile.ErrDamaged)
	}
	return value, body, nil
}
