package nettest

import (
	"os"
	"os/exec"
	"testing"
)

// Main is the body of TestMain. It runs the tests in isolation where it can;
// elsewhere they still run, and [Require] skips those that need it.
func Main(m interface{ Run() int }) {
	_ = Isolate() // Require reports the error
	os.Exit(m.Run())
}

// Require skips the test, with the reason, unless the process is isolated and
// the programs are installed. If the variable CI is set, it fails instead.
func Require(t testing.TB, programs ...string) {
	t.Helper()
	SkipOn(t, errNotIsolated)
	for _, program := range programs {
		_, err := exec.LookPath(program)
		SkipOn(t, err)
	}
}

// SkipOn skips the test if err, which names something that the machine lacks,
// is not nil. If the variable CI is set, it fails instead.
func SkipOn(t testing.TB, err error) {
	t.Helper()
	switch {
	case err == nil:
	case os.Getenv("CI") != "":
		t.Fatalf("CI must run this test, but cannot: %v", err)
	default:
		t.Skipf("%v", err)
	}
}

// TempNamespace returns a new namespace that is closed when the test ends.
func TempNamespace(t testing.TB) *Namespace {
	t.Helper()
	Require(t)
	ns, err := New()
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { ns.Close() })
	return ns
}

// TempBPF returns the root of a BPF file system that lasts until the test ends.
func TempBPF(t testing.TB) string {
	t.Helper()
	Require(t)
	dir := t.TempDir()
	unmount, err := MountBPF(dir)
	SkipOn(t, err)
	t.Cleanup(func() { _ = unmount() }) // a failure shows when TempDir is removed
	return dir
}
