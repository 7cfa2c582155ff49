package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/edge/control"
)

// machine stands in for systemd and the account tools. Its "binaries" are text: a version's name.
type machine struct {
	*testing.T
	Target
	// running is the version that the service runs, if any.
	running          string
	pid              int
	account, banning bool
	// preloading means that the preload runs, and silent that the service gives no status.
	preloading, silent bool
	// hasWorker makes the service a release that can restart in place.
	hasWorker bool
	// failing is the start of a command that fails once.
	failing string
	// editStatus changes a status, to simulate a fault.
	editStatus func(*daemon.Status)
}

func newMachine(t *testing.T) *machine {
	m := &machine{T: t, editStatus: func(*daemon.Status) {}}
	m.Target = Target{Root: t.TempDir(), System: &System{Run: m.run, Status: m.status, Restart: m.restartInPlace, ClearKernel: m.clearKernel}}
	m.put("/etc/systemd/system/other.service", "someone else's")
	return m
}

func (m *machine) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m *machine) put(path, text string) {
	m.Helper()
	m.must(os.MkdirAll(filepath.Dir(m.Path(path)), 0o755))
	m.must(os.WriteFile(m.Path(path), []byte(text), 0o644))
}

func (m *machine) text(path string) string {
	text, _ := os.ReadFile(m.Path(path))
	return string(text)
}

func (m *machine) run(_ context.Context, program string, args ...string) (string, error) {
	line := program + " " + strings.Join(args, " ")
	if m.failing != "" && strings.HasPrefix(line, m.failing) {
		m.failing = ""
		return "", errors.New("staged failure")
	}
	switch {
	case program == "getent" && !m.account:
		return "", errors.New("unknown")
	case program == "userdel" && m.preloading:
		return "", errors.New("the user is in use")
	case line == "systemctl stop "+preloadUnit:
		m.preloading = false
	case program == "systemd-sysusers", program == "userdel":
		m.account = program != "userdel"
	case program == "journalctl":
		return "its last log line", nil
	case strings.HasPrefix(line, "systemctl show"):
		if m.running == "" {
			return "0", nil
		}
		return fmt.Sprint(m.pid), nil
	case line == "systemctl stop "+unit:
		m.running = ""
	case line == "systemctl restart "+unit:
		units := m.text(unitPath) + m.text(rollbackPath)
		_, command, _ := strings.Cut(units[strings.LastIndex(units, "ExecStart="):], "=")
		m.running, m.banning = m.text(strings.Fields(command)[0]), true
		m.pid++
		m.silent = false
		m.must(os.MkdirAll(m.Path(logDir), 0o755))
		m.put(fmt.Sprintf("/proc/%d/exe", m.pid), m.running)
		m.put(StateDir+"/identity", "key")
	}
	return "", nil
}

func (m *machine) status(context.Context) (daemon.Status, error) {
	if m.running == "" || m.silent {
		return daemon.Status{}, errors.New("no daemon")
	}
	s := daemon.Status{Version: m.running, PID: m.pid}
	s.EnforcedBy, s.Layers = []string{"xdp"}, []control.Layer{{Name: "xdp", Active: true}}
	if m.hasWorker {
		s.Worker.PID = 1
	}
	m.editStatus(&s)
	return s, nil
}

func (m *machine) restartInPlace(context.Context) error {
	if m.text(localBinary) == m.failing {
		return errors.New("staged failure")
	}
	m.running = m.text(localBinary)
	return nil
}

func (m *machine) clearKernel() error {
	if m.running != "" {
		return errors.New("stop it first")
	}
	m.banning = false
	return nil
}

func (m *machine) apply(plan *Plan, err error) error {
	if err != nil {
		return err
	}
	return plan.Apply(m.Context(), func(string) {})
}

func (m *machine) install(version string) error {
	return m.apply(m.Install(m.Context(), Release{Version: version, Binary: []byte(version), Config: []byte("# new\n")}))
}

// snapshot describes the whole machine but its processes' files.
func (m *machine) snapshot() map[string]string {
	state := map[string]string{"": fmt.Sprint(m.running, m.account, m.banning)}
	m.must(fs.WalkDir(os.DirFS(m.Root), ".", func(path string, _ fs.DirEntry, err error) error {
		if path == "proc" {
			return fs.SkipDir
		}
		if path != "var" && path != "var/lib" && path != "var/log" {
			state[path] = m.text(path)
		}
		return err
	}))
	return state
}

func (m *machine) expect(want map[string]string) {
	m.Helper()
	if got := m.snapshot(); !maps.Equal(got, want) {
		m.Errorf("the machine is\n%.40q, want\n%.40q", got, want)
	}
}
