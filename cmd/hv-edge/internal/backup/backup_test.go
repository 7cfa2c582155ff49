package backup

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sample(t testing.TB) []byte {
	dir := t.TempDir()
	must(t, os.Mkdir(dir+"/dev", 0o700))
	for _, name := range []string{"dev/identity", "self-signed.pem", "kernel-in-use", "dev/.replay.draft-1"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600))
	}
	var archive bytes.Buffer
	must(t, Write(&archive, dir, nil))
	return archive.Bytes()
}

func TestOnlyAWholeBackupIsRestored(t *testing.T) {
	whole, parent := sample(t), t.TempDir()
	dir := filepath.Join(parent, "new", "state")
	for i := range whole {
		if _, err := Check(bytes.NewReader(whole[:i])); err == nil {
			t.Fatalf("%d of %d bytes passed", i, len(whole))
		}
	}
	flipped := bytes.Clone(whole)
	flipped[len(whole)-6] ^= 1
	if _, err := Restore(bytes.NewReader(flipped), dir); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("a wrong checksum got %v", err)
	}
	if _, err := Restore(bytes.NewReader(whole[:len(whole)-4]), dir); err == nil || !strings.Contains(err.Error(), "truncated") {
		t.Errorf("got %v", err)
	}
	if left, _ := os.ReadDir(parent); len(left) > 0 {
		t.Errorf("a failure left %v", left)
	}
	summary, err := Restore(bytes.NewReader(whole), dir)
	must(t, err)
	if content, err := os.ReadFile(dir + "/dev/identity"); string(content) != "dev/identity" || summary.Files != 2 {
		t.Errorf("got %q and %+v, %v", content, summary, err)
	}
}

func TestAFailureIsNamedInTheArchive(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/store.db", nil, 0o600))
	var archive bytes.Buffer
	failing := func(func(int64, io.WriterTo) error) error { return errors.New("no room") }
	if Write(&archive, dir, map[string]Snapshot{dir + "/store.db": failing}) == nil {
		t.Error("no error")
	}
	if _, err := Check(&archive); err == nil || !strings.Contains(err.Error(), "no room") {
		t.Errorf("got %v", err)
	}
}

// Each commit rewrites every row, so a copy that mixes two commits shows it.
func TestABusyBoltFileIsCopiedWhole(t *testing.T) {
	dir, options := t.TempDir(), diskfile.BoltOptions{CheckBytes: 1 << 30, NoSync: true}
	db, err := diskfile.OpenBolt(dir+"/bans.db", options)
	must(t, err)
	commit := func(n int) error {
		return db.Update(func(tx *bolt.Tx) error {
			rows, err := tx.CreateBucketIfNotExists([]byte("rows"))
			for i := 0; i < 2000 && err == nil; i++ {
				err = rows.Put(fmt.Append(nil, i), bytes.Repeat([]byte{byte(n)}, 100))
			}
			return err
		})
	}
	must(t, commit(0))
	ctx, stop := context.WithCancel(t.Context())
	var writer errgroup.Group
	writer.Go(func() (err error) {
		for n := 0; ctx.Err() == nil && err == nil; n++ {
			err = commit(n)
		}
		return err
	})
	defer func() { stop(); must(t, errors.Join(writer.Wait(), db.Close())) }()
	for range 10 {
		var archive bytes.Buffer
		restored := t.TempDir()
		must(t, Write(&archive, dir, nil))
		_, err := Restore(&archive, restored)
		must(t, err)
		copied, err := diskfile.OpenBolt(restored+"/bans.db", options)
		must(t, err)
		rows := map[byte]int{}
		must(t, copied.View(func(tx *bolt.Tx) error {
			return tx.Bucket([]byte("rows")).ForEach(func(_, value []byte) error { rows[value[0]]++; return nil })
		}))
		if must(t, copied.Close()); !slices.Equal(slices.Collect(maps.Values(rows)), []int{2000}) {
			t.Fatalf("rows by commit: %v", rows)
		}
	}
}

func FuzzRestoreStaysInItsDirectory(f *testing.F) {
	for _, name := range []string{"dev/identity", "../outside", "/outside", "a/../../outside", ".", ""} {
		f.Add(name, byte(tar.TypeReg))
	}
	f.Add("link", byte(tar.TypeSymlink))
	f.Fuzz(func(t *testing.T, name string, kind byte) {
		var content bytes.Buffer
		packed := gzip.NewWriter(&content)
		a := archive{Writer: tar.NewWriter(packed)}
		if cmp.Or(a.addText(formatEntry, format), a.WriteHeader(&tar.Header{Name: name, Typeflag: kind, Linkname: "..", Mode: 0o600}),
			a.addText(endEntry, ""), a.Close(), packed.Close()) != nil {
			return
		}
		parent := t.TempDir()
		_, err := Restore(&content, parent+"/state")
		if left, _ := os.ReadDir(parent); len(left) > 1 || err != nil && len(left) > 0 || err == nil && kind == tar.TypeSymlink && name != endEntry {
			t.Errorf("%q left %v, %v", name, left, err)
		}
	})
}

func TestALinkToAMissingFolderFailsTheBackup(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Symlink(dir+"/unmounted/main", dir+"/main"))
	if err := Write(io.Discard, dir, nil); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
