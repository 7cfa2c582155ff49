// Package e2e tests the hv-edge binary as an operator runs it, on the real kernel.
package e2e

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

var binaryDir string

type removingBinary struct{ *testing.M }

func (m removingBinary) Run() int {
	defer func() { os.RemoveAll(binaryDir) }()
	return m.M.Run()
}

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are cores. The command line still overrides it.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	nettest.Main(removingBinary{m})
}

var binary = sync.OnceValues(func() (path string, err error) {
	if binaryDir, err = os.MkdirTemp("", "hv-edge-e2e"); err != nil {
		return "", err
	}
	path = filepath.Join(binaryDir, "hv-edge")
	build := exec.Command("go", "build", "-o", path, "github.com/hv-edge/hv-edge/cmd/hv-edge")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w: %s", err, output)
	}
	// Some tests run it as another user.
	return path, os.Chmod(binaryDir, 0o755)
})

// rig is a lab with one appliance, whose helpers fail the test on any error.
type rig struct {
	*testing.T
	*lab.Appliance
	lab *lab.Lab
}

func newLab(t *testing.T, programs ...string) *lab.Lab {
	t.Helper()
	nettest.Require(t, programs...)
	t.Parallel()
	path, err := binary()
	check(t, err)
	return labFor(t, path)
}

func labFor(t *testing.T, binary string) *lab.Lab {
	t.Helper()
	l, err := lab.New(binary)
	check(t, err)
	t.Cleanup(func() { check(t, l.Close()) })
	return l
}

func install(t *testing.T, l *lab.Lab, settings string) *rig {
	t.Helper()
	a, err := l.Install(settings)
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("daemon's log:\n%s", a.Log())
		}
	})
	return &rig{t, a, l}
}

// public is the setting that puts the appliance on the lab's network.
const public = "listen = \":443\"\n"

func started(t *testing.T, settings string, programs ...string) *rig {
	t.Helper()
	r := install(t, newLab(t, programs...), public+settings)
	check(t, r.Start())
	return r
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// do runs a command that must succeed, given as one line of words.
func (r *rig) do(line string) string {
	r.Helper()
	output, err := r.Appliance.Run(strings.Fields(line)...)
	check(r.T, err)
	return output
}

// refuses runs a command that must fail with these words.
func (r *rig) refuses(line, words string) {
	r.Helper()
	if _, err := r.Appliance.Run(strings.Fields(line)...); err == nil || !strings.Contains(err.Error(), words) {
		r.Fatalf("hv-edge %s: got %v, want a failure with %q", line, err, words)
	}
}

func query[T any](r *rig, line string) T {
	r.Helper()
	result, err := lab.Query[T](r.Appliance, strings.Fields(line)...)
	check(r.T, err)
	return result
}

func (r *rig) visitor(addr string) *lab.Visitor {
	r.Helper()
	v, err := r.lab.Visitor(netip.MustParseAddr(addr))
	check(r.T, err)
	return v
}

func (r *rig) served(v *lab.Visitor) {
	r.Helper()
	if err := v.Ping(r.Context()); err != nil {
		r.Fatalf("%v is not served: %v", v.Addr, err)
	}
}

func (r *rig) dropped(v *lab.Visitor) {
	r.Helper()
	if !v.Dropped(r.Context(), lab.Port) {
		r.Fatalf("the kernel answers %v", v.Addr)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("never saw that %s", what)
		}
	}
}

// families gives a bad address and its innocent neighbour in each family.
var families = map[string]struct{ bad, good string }{
	"ipv4": {"198.51.100.66", "198.51.100.10"},
	"ipv6": {"2001:db8:1:bad::1", "2001:db8:1:600d::1"},
}
