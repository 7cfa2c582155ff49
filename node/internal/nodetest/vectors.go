package nodetest

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

// vectorsVariable names a folder of vector files to use in place of the default.
const vectorsVariable = "HV_UPSTREAM_VECTORS"

// Upstream decodes one of the Hashiverse project's vector files into v, a pointer
// to a struct. The files are not ours to ship, so the test is skipped if the default
// folder is absent. Otherwise the file must exist, and must fill every field of v.
func Upstream(t testing.TB, name string, v any) {
	t.Helper()
	chosen := os.Getenv(vectorsVariable)
	dir := cmp.Or(chosen, filepath.Join(moduleRoot(t), "..", "shared", "hashiverse"))
	if _, err := os.Stat(dir); chosen == "" && errors.Is(err, fs.ErrNotExist) {
		t.Skipf("no upstream vectors in %s: set %s to their folder", dir, vectorsVariable)
	}
	content, err := os.ReadFile(filepath.Join(dir, name))
	Must(t, err)
	Must(t, json.Unmarshal(content, v))
	requireFilled(t, name, reflect.ValueOf(v).Elem())
}

// requireFilled fails on an empty field, over which a test would loop without checking anything.
func requireFilled(t testing.TB, path string, v reflect.Value) {
	t.Helper()
	if v.Kind() == reflect.Struct {
		for field, value := range v.Fields() {
			requireFilled(t, path+": "+field.Name, value)
		}
	} else if v.IsZero() || v.Kind() == reflect.Slice && v.Len() == 0 {
		t.Fatalf("%s is missing or empty", path)
	}
}

// Testdata returns the path of a file under node/testdata.
func Testdata(t testing.TB, name string) string {
	return filepath.Join(moduleRoot(t), "node", "testdata", name)
}

// moduleRoot returns the nearest folder above the test that holds a go.mod.
func moduleRoot(t testing.TB) string {
	dir, err := os.Getwd()
	Must(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("the test does not run inside the module")
	return ""
}
