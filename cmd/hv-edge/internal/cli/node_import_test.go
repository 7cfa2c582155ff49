package cli

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const stockServer = "../../../../node/testdata/stock/server"

func TestImportTakesAStockServersPostsAndIdentity(t *testing.T) {
	t.Setenv("HV_EDGE_CONFIG", os.DevNull)
	in := " --state-dir " + filepath.Join(t.TempDir(), "state")
	for _, want := range []string{"Imported 3 posts from 2 bundles", "Skipped 3 posts"} {
		if got := output(t, 0, "node import "+stockServer+in); !strings.Contains(got, want) || !strings.Contains(got, "has the stock server's identity") {
			t.Errorf("got %s", got)
		}
	}
	if got := output(t, 0, "identity show"+in); !strings.Contains(got, "8b88d49b314db1ad") {
		t.Errorf("got %s", got)
	}
}

func TestABadImportChangesNothing(t *testing.T) {
	t.Setenv("HV_EDGE_CONFIG", os.DevNull)
	damaged, state := t.TempDir(), filepath.Join(t.TempDir(), "state")
	copyErr := os.CopyFS(damaged, os.DirFS(stockServer))
	bundles, err := filepath.Glob(damaged + "/1/post_bundles/*/*/*")
	if err := cmp.Or(copyErr, err, os.Truncate(bundles[0], 2000)); err != nil {
		t.Fatal(err)
	}
	for arguments, want := range map[string]string{
		t.TempDir():                     "not a stock server's directory",
		damaged + "/missing":            "no such file",
		damaged:                         "1 of 2 files cannot be read",
		stockServer + " --network main": "2 of 2 files cannot be read as bundles of main",
	} {
		if got := output(t, 1, "node import --state-dir "+state+" "+arguments); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", arguments, got)
		}
		if _, err := os.Stat(state); err == nil {
			t.Fatalf("%s made the state directory", arguments)
		}
	}
	if got := output(t, 0, "node import --skip-damaged --state-dir "+state+" "+damaged); !strings.Contains(got, "Imported 2 posts") {
		t.Errorf("got %s", got)
	}
}
