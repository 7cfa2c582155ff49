package install

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
)

// onMachine runs a test whose waits take no time.
func onMachine(t *testing.T, test func(m *machine)) {
	synctest.Test(t, func(t *testing.T) { test(newMachine(t)) })
}

// faults each make version v2 fail in another way, and name a word of the error.
var faults = map[string]func(m *machine){
	"staged failure":    func(m *machine) { m.failing = "systemctl daemon-reload" },
	"its last log line": func(m *machine) { m.failing = "systemctl restart" },
	"store is full":     withV2Status(func(s *daemon.Status) { s.Problems = []string{"node: store is full"} }),
	"stay up": func(m *machine) {
		crashes := 0
		withV2Status(func(s *daemon.Status) { crashes++; s.PID += crashes / 4 })(m)
	},
	"runs instead": withV2Status(func(s *daemon.Status) { s.Version = "v0" }),
}

func withV2Status(editStatus func(*daemon.Status)) func(*machine) {
	return func(m *machine) {
		m.editStatus = func(s *daemon.Status) {
			if s.Version == "v2" {
				editStatus(s)
			}
		}
	}
}

func (m *machine) expectRollback(cause string) {
	m.Helper()
	before := m.snapshot()
	if err := m.install("v2"); !errors.Is(err, errUndone) || !strings.Contains(err.Error(), cause) {
		m.Errorf("install: %v, want a rollback for %q", err, cause)
	}
	m.expect(before)
}

func TestAFailureLeavesTheHostAsItWas(t *testing.T) {
	for cause, inject := range faults {
		t.Run(cause, func(t *testing.T) {
			onMachine(t, func(m *machine) {
				inject(m)
				m.expectRollback(cause)
			})
			onMachine(t, func(m *machine) {
				m.must(m.install("v1"))
				inject(m)
				m.expectRollback(cause)
			})
		})
	}
}

func TestAFailureKeepsEarlierData(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.put(StateDir+"/identity", "key")
		m.put(configPath, "# mine")
		m.failing = "systemctl restart"
		m.expectRollback("staged")
		m.failing = "systemd-sysusers"
		m.expectRollback("staged")
	})
}

func TestAFileThatCannotBeWrittenUndoesTheOthers(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.put("/etc/sysusers.d", "not a directory")
		m.expectRollback("not a directory")
	})
}

func TestAnInterruptionRollsBack(t *testing.T) {
	onMachine(t, func(m *machine) {
		before := m.snapshot()
		ctx, interrupt := context.WithCancel(m.Context())
		m.editStatus = func(*daemon.Status) { interrupt() }
		plan, err := m.Install(ctx, Release{Version: "v1", Binary: []byte("v1")})
		m.must(err)
		if err := plan.Apply(ctx, func(string) {}); !errors.Is(err, context.Canceled) {
			m.Errorf("Apply: %v", err)
		}
		m.expect(before)
	})
}

func TestAnUpgradeThatLosesALayerRollsBack(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.must(m.install("v1"))
		withV2Status(func(s *daemon.Status) { s.Layers[0].Active, s.Layers[0].Detail = false, "the verifier said no" })(m)
		m.expectRollback("the verifier said no")
	})
}

func TestOldAndOutsideProblemsDoNotStopAnUpgrade(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.editStatus = func(s *daemon.Status) {
			s.Problems = []string{
				"certificate: the authority is down", "example.org: certificate: the order failed", "site example.org: upstream: it cannot be reached",
				"cpu: hv-edge cannot keep up with the requests",
			}
		}
		m.must(m.install("v1"))
		m.editStatus = func(s *daemon.Status) { s.Problems = []string{"node: the disk is full for " + s.Version} }
		m.must(m.install("v2"))
	})
}

func TestAnUpgradeKeepsTheOperatorsChoices(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.must(m.install("v1"))
		m.put(configPath, "# mine")
		m.put(unitPath, m.text(unitPath)+"# mine")
		m.must(os.Remove(m.Path(wantedPath)))
		m.System.ClearKernel = func() error { return errors.New("an upgrade lifted the bans") }
		m.must(m.install("v2"))
		if m.running != "v2" || m.text(configPath) != "# mine" || !strings.HasSuffix(m.text(unitPath), "# mine") || m.Has(wantedPath) {
			m.Errorf("after the upgrade: %.40q", m.snapshot())
		}
	})
}

func TestAPackagedBinaryIsNeverWritten(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.must(m.install("v0"))
		m.put(packagedBinary, "v1")
		m.must(m.install("v1"))
		if m.Has(localBinary) {
			m.Error("the earlier copy still hides the packaged binary")
		}
		if err := m.install("v2"); err == nil || !strings.Contains(err.Error(), "a package has installed another") {
			m.Errorf("another binary's install: %v", err)
		}

		m.put(packagedBinary, "v2")
		faults["store is full"](m)
		for range 2 {
			if err := m.install("v2"); !errors.Is(err, errUndone) || m.running != "v1" || m.text(packagedBinary) != "v2" {
				m.Errorf("after a bad package, %s runs: %v", m.running, err)
			}
		}
		m.put(packagedBinary, "v3")
		m.must(m.install("v3"))
		if m.Has(dropInDir) || m.Has(rollbackBinary) {
			m.Error("the copy outlived a good upgrade")
		}
		m.must(m.apply(m.Uninstall(true)))
		if m.text(packagedBinary) != "v3" {
			m.Error("uninstall took the packaged binary")
		}
	})
}

func TestABinaryCopiedOverTheOldOneIsRolledBack(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.must(m.install("v1"))
		m.put(localBinary, "v2")
		faults["store is full"](m)
		if err := m.install("v2"); !errors.Is(err, errUndone) || m.running != "v1" {
			m.Errorf("%s runs: %v", m.running, err)
		}
		m.must(m.install("v3"))
		if m.running != "v3" || m.Has(rollbackBinary) {
			m.Errorf("after a good upgrade: %.40q", m.snapshot())
		}
	})
}

func TestAServiceThatGivesNoStatusIsRestartedOpenly(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.hasWorker = true
		m.must(m.install("v1"))
		m.silent = true
		m.put(localBinary, "v2")
		faults["store is full"](m)
		plan, err := m.Install(m.Context(), Release{Version: "v2", Binary: []byte("v2")})
		m.must(err)
		if steps := strings.Join(plan.Steps(), "\n"); !strings.Contains(steps, "closes its connections") {
			m.Errorf("the plan:\n%s", steps)
		}
		if err := m.apply(plan, nil); !errors.Is(err, errUndone) || m.running != "v1" {
			m.Errorf("%s runs: %v", m.running, err)
		}
	})
}

func TestALinkOutOfTheRootIsRefused(t *testing.T) {
	for _, dir := range []string{"/var", "/etc/hv-edge", "/usr"} {
		image, outside := newMachine(t), newMachine(t)
		image.System = nil
		outside.put("/lib/hv-edge/identity", "key")
		image.must(os.Symlink(outside.Root, image.Path(dir)))
		before := outside.snapshot()
		for _, err := range []error{image.install("v1"), image.apply(image.Uninstall(true))} {
			if err == nil || !strings.Contains(err.Error(), "outside the root") {
				t.Errorf("with a link at %s: %v", dir, err)
			}
		}
		outside.expect(before)
	}
}

func TestUninstallKeepsDataUnlessItPurges(t *testing.T) {
	onMachine(t, func(m *machine) {
		pristine := m.snapshot()
		m.must(m.install("v1"))
		m.must(m.install("v2"))
		m.preloading = true
		m.must(m.apply(m.Uninstall(false)))
		if m.text(StateDir+"/identity") != "key" {
			m.Error("the identity is gone")
		}
		m.must(os.RemoveAll(m.Path(StateDir)))
		m.expect(pristine)

		m.must(m.install("v1"))
		m.put(configPath, "# mine")
		m.put(logDir+"/access.log", "a line")
		m.failing = "userdel"
		if err := m.apply(m.Uninstall(false)); err == nil {
			m.Error("a failure went unreported")
		}
		m.must(m.apply(m.Uninstall(false)))
		if m.text(configPath) != "# mine" || !m.Has(logDir+"/access.log") {
			m.Error("the edited configuration, or the log, is gone")
		}
		m.must(m.apply(m.Uninstall(true)))
		m.expect(pristine)
	})
}

func TestADaemonRunByHandIsLeftAlone(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.running, m.pid = "v0", 7
		m.put(StateDir+"/identity", "key")
		before := m.snapshot()
		for _, err := range []error{m.install("v1"), m.apply(m.Uninstall(true))} {
			if err == nil || !strings.Contains(err.Error(), "stop process 7") {
				m.Errorf("got %v", err)
			}
		}
		m.expect(before)
	})
}

func TestANewerReceiptIsRefused(t *testing.T) {
	m := newMachine(t)
	m.put(receiptPath, `{"format": 2}`)
	if err := m.install("v1"); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("install: %v", err)
	}
}

func TestTheUnitIsHardened(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Skip(err)
	}
	m := newMachine(t)
	m.put(unitPath, string(render("hv-edge.service", serviceUnit{Binary: "/bin/true"})))
	output, err := run(t.Context(), "systemd-analyze", "security", "--offline=true", "--threshold=25", m.Path(unitPath))
	if err != nil || strings.Contains(output, "ignoring") {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestARunningHostIsLockedByAFileOfRoots(t *testing.T) {
	m := newMachine(t)
	m.must(m.mkdir("/run"))
	lock, err := m.Lock()
	m.must(err)
	if _, err := m.Lock(); err == nil || !strings.Contains(err.Error(), "another install") {
		t.Errorf("a second lock: %v", err)
	}
	if info, err := os.Stat(m.Path(lockPath)); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the lock: %v, %v", info, err)
	}
	m.must(lock.Close())
	lock, err = m.Lock()
	m.must(err)
	m.must(lock.Close())
}

func TestAnUpgradeRestartsInPlaceUnlessTheUnitChanges(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.hasWorker = true
		m.must(m.install("v1"))
		pid := m.pid
		m.failing = "v2"
		m.expectRollback("staged failure")
		m.failing = ""
		faults["store is full"](m)
		m.expectRollback("store is full")
		if m.must(m.install("v3")); m.running != "v3" || m.pid != pid {
			m.Errorf("%s runs, after %d restarts by systemd", m.running, m.pid-pid)
		}
		// The unit then names another path.
		m.put(packagedBinary, "v4")
		if m.must(m.install("v4")); m.running != "v4" || m.pid == pid {
			m.Errorf("%s runs, and the new unit is not applied", m.running)
		}
	})
}

func TestOnlyAServiceThatReadsALogMayReadEveryFile(t *testing.T) {
	m := newMachine(t)
	m.System = nil
	const service = "[[service]]\nname = 'ssh'\nports = [22]\n"
	for _, settings := range []string{service, service + "detector = 'sshd'", ""} {
		m.put(configPath, settings)
		m.must(m.install("v1"))
		const granted = "CAP_PERFMON CAP_DAC_READ_SEARCH"
		if strings.Contains(m.text(unitPath), granted) != strings.Contains(settings, "detector") || strings.Contains(m.text(preloadPath), granted) {
			t.Errorf("with %q:\n%s", settings, m.text(unitPath))
		}
	}
}
