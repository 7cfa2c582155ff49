// Package compat checks that programs written against the last release, and the
// data that it stored, still work with this tree. "make compat" runs it.
package compat

import (
	"flag"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hv-edge/hv-edge/kernel/nettest"
)

var releaseDir = flag.String("release", "", "a `directory` that holds the release's source")

func TestMain(m *testing.M) { nettest.Main(m) }

// tree is the root of a copy of the module.
type tree string

const current tree = "../../.."

func release(t *testing.T) tree {
	t.Helper()
	if *releaseDir == "" {
		t.Skip(`this needs the release's source: run "make compat"`)
	}
	return tree(*releaseDir)
}

func (dir tree) build(t *testing.T) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "hv-edge")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", binary, "./cmd/hv-edge")
	build.Dir = string(dir)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build in %s: %v\n%s", dir, err, output)
	}
	return binary
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// names maps what a program can depend on, such as "flag ban --for", to its type.
// An empty type is unknown, as that of a JSON null is, and matches any.
type names map[string]string

// lostIn describes each name that is missing from next, or has another type there.
func (n names) lostIn(next names) (lost []string) {
	for _, name := range slices.Sorted(maps.Keys(n)) {
		switch now, ok := next[name]; {
		case !ok:
			lost = append(lost, name+" is gone")
		case now != n[name] && now != "" && n[name] != "":
			lost = append(lost, fmt.Sprintf("%s was %s, and is %s", name, n[name], now))
		}
	}
	return lost
}

// keeps fails if next lacks anything in old, or if old is empty and so could not be missed.
func keeps(t *testing.T, what string, old, next names) {
	t.Helper()
	if len(old) == 0 {
		t.Errorf("found no %s in the release", what)
	}
	t.Logf("%s: %d in the release, %d now", what, len(old), len(next))
	for _, loss := range old.lostIn(next) {
		t.Error(loss)
	}
}

func wantLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
