package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
)

const nobody = 65534

func TestEachSetOfCapabilitiesEnforcesWhatItCan(t *testing.T) {
	const bind, admin, raw = unix.CAP_NET_BIND_SERVICE, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW
	for name, c := range map[string]struct {
		// given is nil for root.
		given    []uintptr
		backend  string
		enforces []string
		keeps    uint64
	}{
		"root":           {nil, "auto", []string{"xdp", "nftables", "accept"}, 1 << admin},
		"root and ipset": {nil, "ipset", []string{"ipset", "accept"}, 1<<admin | 1<<raw},
		"a service":      {[]uintptr{bind, admin, unix.CAP_BPF, unix.CAP_PERFMON}, "auto", []string{"xdp", "nftables", "accept"}, 1 << admin},
		"NET_ADMIN":      {[]uintptr{bind, admin}, "auto", []string{"nftables", "accept"}, 1 << admin},
		"user and ipset": {[]uintptr{bind, admin, raw}, "ipset", []string{"ipset", "accept"}, 1<<admin | 1<<raw},
		"none":           {[]uintptr{bind}, "auto", []string{"accept"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := install(t, newLab(t, "iptables"), public)
			if c.given != nil {
				r.As = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, AmbientCaps: c.given}
				check(t, os.Chown(r.Dir, nobody, nobody))
				check(t, os.Chown(filepath.Join(r.lab.Dir, "bpf"), nobody, nobody))
			}
			check(t, r.Start("--backend", c.backend))
			status := query[control.Status](r, "status")
			if !status.Healthy || !slices.Equal(status.EnforcedBy, c.enforces) {
				t.Fatalf("status: %+v", status)
			}
			for _, layer := range status.Layers {
				if !layer.Active && layer.Detail == "" {
					t.Errorf("%s is off, and does not say why", layer.Name)
				}
			}
			// Each start is alike, whatever the one before has dropped.
			r.do("restart")
			if again := query[control.Status](r, "status"); !again.Healthy || !slices.Equal(again.EnforcedBy, c.enforces) {
				t.Fatalf("after a restart: %+v", again)
			}
			var dormant uint64
			for _, value := range c.given {
				dormant |= 1 << value
			}
			if c.given == nil {
				dormant = 1<<bind | 1<<admin | 1<<raw | 1<<unix.CAP_BPF | 1<<unix.CAP_PERFMON | 1<<unix.CAP_DAC_READ_SEARCH
			}
			r.everyThreadHolds(r.PID(), dormant, c.keeps, "")
			r.everyThreadHolds(r.WorkerPID(), 0, 0, "\nSeccomp:\t2")

			bad := r.visitor("198.51.100.66")
			r.served(bad)
			r.do("ban 198.51.100.66")
			if len(c.enforces) > 1 {
				r.dropped(bad)
			} else if err := bad.Ping(t.Context()); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
				t.Errorf("a banned address got %v, want a reset at accept", err)
			}
			if c.backend == "ipset" {
				_, err := r.lab.Host.Output("iptables", "-t", "raw", "-F")
				check(t, err)
				r.eventually("the rules are back, with what capabilities were kept", func() bool { return bad.Dropped(t.Context(), lab.Port) })
			}
		})
	}
}

func (r *rig) everyThreadHolds(pid int, permitted, effective uint64, rest string) {
	r.Helper()
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	if err != nil || len(threads) < 2 {
		r.Fatalf("threads: %v, %v", threads, err)
	}
	want := regexp.MustCompile(fmt.Sprintf(`(?s)CapPrm:\t%016x\nCapEff:\t%016x\n.*NoNewPrivs:\t1%s`, permitted, effective, rest))
	for _, thread := range threads {
		if status, err := os.ReadFile(thread); err == nil && !want.Match(status) {
			r.Fatalf("%s does not match %v:\n%s", thread, want, status)
		}
	}
}

func TestDefaultsTouchNoKernelState(t *testing.T) {
	r := install(t, newLab(t), "")
	check(t, r.Start())
	r.do("client ping")
	r.do("ban 198.51.100.66")
	if status := query[control.Status](r, "status"); !slices.Equal(status.EnforcedBy, []string{"accept"}) || status.Listen[0].String() != "127.0.0.1:8443" {
		t.Errorf("status: %+v", status)
	}
	check(t, r.Stop())
	if said := r.do("cleanup"); !strings.HasPrefix(said, "Nothing") {
		t.Errorf("cleanup said %q", said)
	}
}

func TestOnlyOneDaemonEnforcesInTheKernel(t *testing.T) {
	first := started(t, "")
	bad := first.visitor("198.51.100.66")
	first.do("ban 198.51.100.66")
	first.refuses("run --listen :444", "another hv-edge runs with this state directory")
	first.refuses("cleanup", "stop it first")

	second := install(t, first.lab, `listen = ":444"`)
	second.refuses("run --backend nftables", "another hv-edge")
	check(t, second.Start())
	status := query[control.Status](second, "status")
	if !slices.Equal(status.EnforcedBy, []string{"accept"}) || !strings.Contains(status.Layers[1].Detail, "another hv-edge") {
		t.Errorf("status: %+v", status)
	}
	first.dropped(bad)
	first.do("status")
}
