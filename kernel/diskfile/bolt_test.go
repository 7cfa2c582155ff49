package diskfile

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"
)

const rows = 150

var (
	options  = BoltOptions{CheckBytes: math.MaxInt64, NoSync: true}
	pageSize = os.Getpagesize()
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fill gives one bucket a branch, leaves and a long value, and leaves another inline.
func fill(tx *bolt.Tx) error {
	large, err := tx.CreateBucketIfNotExists([]byte("large"))
	small, err2 := tx.CreateBucketIfNotExists([]byte("small"))
	if err := errors.Join(err, err2); err != nil {
		return err
	}
	for i := range rows - 2 {
		err = errors.Join(err, large.Put(fmt.Append(nil, i), make([]byte, 60)))
	}
	return errors.Join(err, large.Put([]byte("long"), make([]byte, 2*pageSize)), small.Put([]byte("key"), []byte("value")))
}

// sample returns a file that has free pages, and where its branch page starts.
func sample(t testing.TB) (path string, content []byte, branch int) {
	path = filepath.Join(t.TempDir(), "db")
	f, err := OpenBolt(path, options)
	must(t, err)
	must(t, errors.Join(f.Update(fill), f.Update(fill)))
	must(t, f.View(func(tx *bolt.Tx) error {
		branch = int(tx.Bucket([]byte("large")).Root()) * pageSize
		content, err = os.ReadFile(path)
		content = content[:tx.Size()]
		return err
	}))
	must(t, f.Close())
	return path, content, branch
}

func salvaged(t *testing.T, path string) (n int) {
	must(t, SalvageBolt(path, func(string, []byte, []byte) { n++ }))
	return n
}

func TestABranchThatLeadsToItselfIsRefusedAndTheRestSalvaged(t *testing.T) {
	path, content, branch := sample(t)
	if n := salvaged(t, path); n != rows {
		t.Fatalf("%d of %d rows in a sound file", n, rows)
	}
	copy(content[branch+headerSize+8:], content[branch:][:8])
	must(t, os.WriteFile(path, content, 0o600))
	if _, err := OpenBolt(path, options); !errors.Is(err, ErrBoltDamaged) {
		t.Errorf("got %v", err)
	}
	if n := salvaged(t, path); n < rows/2 || n == rows {
		t.Errorf("%d of %d rows salvaged", n, rows)
	}
}

func TestAFileCutWhileOpenFailsEveryCallAndBlocksNone(t *testing.T) {
	for _, size := range []int{0, 2 * pageSize} {
		path, _, _ := sample(t)
		f, err := OpenBolt(path, options)
		must(t, err)
		must(t, os.Truncate(path, int64(size)))
		for range 2 {
			for _, err := range []error{f.Update(fill), f.View(func(tx *bolt.Tx) error { tx.Cursor().First(); return nil })} {
				if !errors.Is(err, ErrBoltDamaged) {
					t.Errorf("cut to %d: got %v", size, err)
				}
			}
		}
		must(t, f.Close())
		if f, err = OpenBolt(path, options); err == nil {
			must(t, f.Close())
		} else if errors.Is(err, ErrInUse) {
			t.Errorf("cut to %d: the lock was kept", size)
		}
	}
}

// Whatever is written over a file, it is refused, or else can be read and written, or says that it is damaged.
func FuzzDamage(f *testing.F) {
	path, content, _ := sample(f)
	for page := 0; page < len(content); page += pageSize {
		for _, field := range []int{0, 8, 10, 12, 15, 16, 20, 24, 27} {
			f.Add(uint32(page+field), []byte{0x44})
		}
	}
	f.Fuzz(func(t *testing.T, offset uint32, junk []byte) {
		damaged := bytes.Clone(content)
		copy(damaged[int(offset)%len(damaged):], junk)
		must(t, os.WriteFile(path, damaged, 0o600))
		salvaged(t, path)
		file, err := OpenBolt(path, options)
		if err == nil {
			err = file.Update(fill)
			must(t, file.Close())
		}
		if err != nil && !errors.Is(err, ErrBoltDamaged) {
			t.Fatal(err)
		}
	})
}
