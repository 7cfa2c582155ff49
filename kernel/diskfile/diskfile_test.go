package diskfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReplaceSetsTheModeAndClearsOldDrafts(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	for _, name := range []string{"file", ".file.draft-123", ".other.draft-123"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("old"), 0o600))
	}
	must(t, Replace(path, []byte("new"), 0o766))
	info, err := os.Stat(path)
	must(t, err)
	if content, _ := os.ReadFile(path); string(content) != "new" || info.Mode() != 0o766 {
		t.Errorf("got %q with mode %v", content, info.Mode())
	}
	if left, _ := os.ReadDir(dir); len(left) != 2 || left[0].Name() != ".other.draft-123" {
		t.Errorf("the directory holds %v", left)
	}
}

func TestCreateNeverReplaces(t *testing.T) {
	format, path := Format{"test", 1}, filepath.Join(t.TempDir(), "file")
	must(t, format.Create(path, []byte("first")))
	if err := format.Create(path, []byte("second")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
	if body, err := format.Read(path, 10); string(body) != "first" {
		t.Errorf("got %q, %v", body, err)
	}
}

func TestANewerFormatNamesTheCopyToGoBackTo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store")
	if said := Newer(path, 3, 2).Error(); !strings.Contains(said, "restore a backup") {
		t.Errorf("without a copy: %s", said)
	}
	if err := errors.Join(os.WriteFile(path, []byte("old"), 0o600), KeepCopy(path, 2), os.WriteFile(path, []byte("new"), 0o600)); err != nil {
		t.Fatal(err)
	}
	kept, _ := os.ReadFile(path + ".format-2")
	if said := Newer(path, 3, 2).Error(); string(kept) != "old" || !strings.Contains(said, "rename "+path+".format-2") {
		t.Errorf("the copy holds %q: %s", kept, said)
	}
}
