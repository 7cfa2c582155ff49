package e2e

import (
	"compress/gzip"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/hv-edge/hv-edge/node"
)

const nodeTestdata = "../../../node/testdata"

func (r *rig) nodeStore() node.StoreStatus {
	return query[struct{ Node node.Status }](r, "status").Node.Store
}

// unpackOldStore gives a daemon that has not started a store of format 1, with three posts.
func (r *rig) unpackOldStore() (path string) {
	packed, err := os.Open(nodeTestdata + "/formats/v1/store.db.gz")
	check(r.T, err)
	defer packed.Close()
	unpacked, err := gzip.NewReader(packed)
	check(r.T, err)
	content, err := io.ReadAll(unpacked)
	check(r.T, err)
	path = filepath.Join(r.StateDir(), "dev/store.db")
	check(r.T, os.MkdirAll(filepath.Dir(path), 0o700))
	check(r.T, os.WriteFile(path, content, 0o600))
	return path
}

// Each of these commands makes system calls that serving never does, and the worker's sandbox must allow them.
func TestTheConfinedWorkerCopiesWipesAndShrinksItsStore(t *testing.T) {
	const listen = "listen = \"127.0.0.1:8001\"\n"
	r := install(t, newLab(t), listen)
	path := r.unpackOldStore()
	check(t, r.Start())

	if imported := query[node.Imported](r, "node import "+nodeTestdata+"/stock/server"); imported.Added != 3 {
		t.Errorf("imported %+v", imported)
	}
	_, err := os.Stat(path + ".format-1")
	check(t, err)
	r.do("node locate #fixture")
	old := query[[]node.StoredPost](r, "node posts --bucket #fixture")[0]
	if removed := query[struct{ Removed int }](r, "node takedown "+old.ClientID).Removed; removed != 3 {
		t.Errorf("the takedown removed %d copies", removed)
	}

	// About 4 MiB, in 80 buckets.
	for range 8 {
		var words []byte
		for range 3000 {
			words = append(words, rand.Text()...)
		}
		for range 9 {
			words = append(words, " #"+rand.Text()...)
		}
		text := string(words)
		_, err := r.Appliance.Run("client", "post", text)
		check(t, err)
	}
	before := r.nodeStore()
	check(t, r.Configure(listen+"[node]\nquota = \"1MiB\"\n"))
	evicted := query[struct{ Evicted node.Evicted }](r, "reload").Evicted
	after := r.nodeStore()
	if evicted.Posts == 0 || after.Posts != before.Posts-evicted.Posts || after.FileBytes >= before.FileBytes/2 {
		t.Errorf("%+v became %+v, and reload named %+v", before, after, evicted)
	}

	archive := filepath.Join(r.Dir, "backup.tar.gz")
	r.do("backup " + archive)
	check(t, r.Stop())
	restored := install(t, r.lab, listen)
	restored.do("restore " + archive)
	check(t, restored.Start())
	if got := restored.nodeStore(); got.Posts != after.Posts || got.Takedowns != 1 {
		t.Errorf("backed up %+v, and restored %+v", after, got)
	}
}
