package nodetest

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// FormatsWritten is just after the files of format 1 were written.
var FormatsWritten = time.Date(2026, 12, 26, 7, 26, 20, 0, time.UTC)

// Stored returns the path of a copy of a file as that format version wrote it. A name that ends in .gz is unpacked.
func Stored(t testing.TB, version int, name string) string {
	t.Helper()
	content := readTestdata(t, fmt.Sprintf("formats/v%d/%s", version, name))
	path := filepath.Join(t.TempDir(), strings.TrimSuffix(name, ".gz"))
	Must(t, os.WriteFile(path, content, 0o600))
	return path
}

// readTestdata returns a file under node/testdata, unpacked if its name ends in .gz.
func readTestdata(t testing.TB, name string) []byte {
	content, err := os.ReadFile(Testdata(t, name))
	Must(t, err)
	if strings.HasSuffix(name, ".gz") {
		unpacked, err := gzip.NewReader(bytes.NewReader(content))
		Must(t, err)
		content, err = io.ReadAll(unpacked)
		Must(t, err)
	}
	return content
}

// ReadsWhole checks that a file of format 1 is the same after rewrite has read it from dir and written it back.
func ReadsWhole(t testing.TB, name string, rewrite func(dir string) error) {
	t.Helper()
	path := Stored(t, 1, name)
	before, err := os.ReadFile(path)
	Must(t, err)
	Must(t, rewrite(filepath.Dir(path)))
	if after, err := os.ReadFile(path); err != nil || !bytes.Equal(before, after) {
		t.Errorf("%s\nbecame\n%s, %v", before, after, err)
	}
}
