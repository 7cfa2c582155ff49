package capabilities_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/kernel/nettest"
)

// inChild runs test in a process of its own, since a dropped capability cannot be regained.
func inChild(t *testing.T, test func()) {
	const variable = "HV_TEST_CAPABILITIES_CHILD"
	if os.Getenv(variable) != "" {
		test()
		return
	}
	for _, name := range []string{"CAP_SETPCAP", "CAP_NET_ADMIN", "CAP_NET_RAW"} {
		if os.Geteuid() != 0 || !slices.Contains(capabilities.Held(), name) {
			nettest.SkipOn(t, errors.New("this needs root, with "+name))
		}
	}
	child := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"=1")
	if output, err := child.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Errorf("%v\n%s", err, output)
	}
}

func wantHeld(t *testing.T, want ...string) {
	t.Helper()
	if got := capabilities.Held(); !slices.Equal(got, want) {
		t.Errorf("holds %v, want %v", got, want)
	}
}

func TestKeepOnlyIsPermanentOnEveryThread(t *testing.T) {
	for name, c := range map[string]struct {
		features []capabilities.Feature
		held     []string
		mask     string
	}{
		"nothing":  {nil, nil, "0000000000000000"},
		"firewall": {[]capabilities.Feature{capabilities.Firewall}, []string{"CAP_NET_ADMIN"}, "0000000000001000"},
		"ipset":    {[]capabilities.Feature{capabilities.Firewall, capabilities.Ipset}, []string{"CAP_NET_ADMIN", "CAP_NET_RAW"}, "0000000000003000"},
	} {
		t.Run(name, func(t *testing.T) {
			inChild(t, func() {
				if err := errors.Join(capabilities.KeepOnly(c.features...), capabilities.Raise()); err != nil {
					t.Fatal(err)
				}
				wantHeld(t, c.held...)
				// The first of these is the status of cat, a program that root runs.
				threads, _ := filepath.Glob("/proc/self/task/*")
				paths := []string{"/proc/self/status"}
				for _, thread := range threads {
					paths = append(paths, filepath.Join("/proc", filepath.Base(thread), "status"))
				}
				status, err := exec.Command("cat", paths...).Output()
				if err != nil || len(threads) < 2 {
					t.Fatal(threads, err)
				}
				for _, line := range []string{"CapPrm:\t" + c.mask, "CapEff:\t" + c.mask, "CapBnd:\t" + c.mask, "NoNewPrivs:\t1"} {
					if n := strings.Count(string(status), line); n != len(paths) {
						t.Errorf("%d of %d threads and programs have %q", n, len(paths), line)
					}
				}
			})
		})
	}
}

func TestKeepOnlyToleratesAMissingCapability(t *testing.T) {
	inChild(t, func() {
		if err := errors.Join(capabilities.KeepOnly(capabilities.Firewall), capabilities.KeepOnly(capabilities.Ipset)); err != nil {
			t.Fatal(err)
		}
		wantHeld(t, "CAP_NET_ADMIN")
	})
}

func TestWithoutRestoresCapabilitiesAfterAFailure(t *testing.T) {
	inChild(t, func() {
		before, failure := capabilities.Held(), errors.New("failure")
		if err := capabilities.Without(func() error { wantHeld(t); return failure }); !errors.Is(err, failure) {
			t.Errorf("got %v", err)
		}
		wantHeld(t, before...)
	})
}
