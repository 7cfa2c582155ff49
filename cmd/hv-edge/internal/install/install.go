package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/edge"
)

// Release is what gets installed.
type Release struct {
	Version string
	Binary  []byte
	// Config is written only if the host has none.
	Config []byte
}

type installer struct {
	*Plan
	release Release
	receipt receipt
	// upgrade is set if the host already has the service, and packaged if it has the package.
	upgrade, packaged bool
	// before is the status of the service being replaced, if it runs.
	before *daemon.Status
	// restarted is set once the old service may have been stopped.
	restarted bool
	// inPlace means that the daemon can replace itself, since only its binary changes.
	inPlace, unitChanges bool
}

// Install plans a first install or an upgrade.
func (t Target) Install(ctx context.Context, release Release) (*Plan, error) {
	receipt, err := t.readReceipt()
	if err := errors.Join(err, t.checkLinks()); err != nil {
		return nil, err
	}
	i := &installer{Plan: &Plan{target: t}, release: release, receipt: receipt, upgrade: t.Has(unitPath), packaged: t.Has(packagedBinary)}
	if t.System != nil {
		if err := i.planRecovery(ctx); err != nil {
			return nil, err
		}
	}
	i.planFiles()
	if t.System != nil {
		i.planAccount(ctx)
	} else if users, _ := os.ReadFile(t.Path("/etc/passwd")); !strings.Contains("\n"+string(users), "\n"+Account+":") {
		i.receipt.MadeAccount = true // when the image boots
	}
	if err := i.planReceipt(); err != nil {
		return nil, err
	}
	if t.System != nil {
		i.planStart(ctx)
	}
	return i.Plan, nil
}

func (i *installer) planFiles() {
	t, binary := i.target, localBinary
	if i.packaged {
		binary = packagedBinary
		i.notef("%s belongs to a package, and stays where it is.", packagedBinary)
		// An earlier copy would come first on the PATH.
		if t.hasChecksum(localBinary, i.receipt.Files[localBinary]) {
			i.remove(localBinary)
		}
		delete(i.receipt.Files, localBinary)
	} else {
		i.put(localBinary, i.release.Binary, 0o755)
	}
	if !t.Has(configPath) {
		i.put(configPath, i.release.Config, 0o644)
	}
	i.putUnlessEdited(accountPath, render("sysusers.conf", Account))
	i.putUnlessEdited(mountPath, render("bpf.mount", Account))
	i.putUnlessEdited(preloadPath, render("hv-edge-preload.service", binary))
	i.putUnlessEdited(unitPath, render("hv-edge.service", serviceUnit{binary, i.readsLogs()}))
	if !i.upgrade && !t.Has(wantedPath) {
		i.makeParents(wantedPath)
		i.change("Enable "+unit+" at boot", wantedPath, func() error { return os.Symlink(unitPath, t.Path(wantedPath)) })
	}
	if t.Has(rollbackPath) {
		i.remove(rollbackPath)
		i.remove(rollbackBinary)
		i.add(step{finish: func() { t.removeIfEmpty(dropInDir, filepath.Dir(rollbackBinary)) }})
	}
}

// readsLogs asks the configuration that will be in force. With a broken one, nothing starts.
func (i *installer) readsLogs() bool {
	c, err := config.Parse(i.release.Config)
	if i.target.Has(configPath) {
		c, err = config.Load(i.target.Path(configPath))
	}
	return err == nil && slices.ContainsFunc(c.Edge.Services, func(s edge.Service) bool { return s.ReadsLog() })
}

func (i *installer) putUnlessEdited(path string, content []byte) {
	t := i.target
	if t.Has(path) && !t.hasChecksum(path, i.receipt.Files[path]) && !t.hasChecksum(path, checksum(content)) {
		i.notef("%s has been edited, and is kept. To get this version's, delete it and install again.", path)
		return
	}
	i.put(path, content, 0o644)
}

func (i *installer) put(path string, content []byte, mode fs.FileMode) {
	t := i.target
	if i.receipt.Files[path] = checksum(content); t.hasChecksum(path, i.receipt.Files[path]) {
		return
	}
	i.unitChanges = i.unitChanges || path == unitPath
	verb := "Write "
	if t.Has(path) {
		verb = "Replace "
	}
	i.makeParents(path)
	i.change(verb+t.Path(path), path, func() error { return t.write(path, content, mode) })
}

func (i *installer) remove(path string) {
	i.change("Remove "+i.target.Path(path), path, func() error { return i.target.remove(path) })
}

func (i *installer) makeParents(path string) {
	t := i.target
	for _, dir := range t.missingDirs(filepath.Dir(path)) {
		if !slices.Contains(i.receipt.Dirs, dir) {
			i.receipt.Dirs = append(i.receipt.Dirs, dir)
		}
		i.add(step{
			do:   func(context.Context) error { return t.mkdir(dir) },
			undo: func(context.Context) error { t.removeIfEmpty(dir); return nil },
		})
	}
}

func (i *installer) planReceipt() error {
	text, err := json.MarshalIndent(i.receipt, "", "  ")
	i.change("", receiptPath, func() error { return i.target.write(receiptPath, append(text, '\n'), 0o644) })
	return err
}

func (i *installer) planAccount(ctx context.Context) {
	t := i.target
	if t.System.hasAccount(ctx, "passwd") {
		return
	}
	i.receipt.MadeAccount = true
	i.add(step{
		what: "Add the user and group " + Account,
		do: func(ctx context.Context) error {
			_, err := t.System.Run(ctx, "systemd-sysusers", t.Path(accountPath))
			return err
		},
		undo: func(ctx context.Context) error {
			return errors.Join(t.chownStateToRoot(ctx), t.System.removeAccount(ctx))
		},
	})
}

const statusTries = 6

// planRecovery looks at what runs now. It adds the step that is undone last, when the old files are back.
func (i *installer) planRecovery(ctx context.Context) error {
	t, system := i.target, i.target.System
	if i.packaged && !t.hasChecksum(packagedBinary, checksum(i.release.Binary)) {
		return fmt.Errorf("a package has installed another hv-edge as %s: run that one, or upgrade or remove the package", packagedBinary)
	}
	pid, err := t.mainPID(ctx)
	if err != nil {
		return err
	}
	status, err := system.Status(ctx)
	// On a busy host, a daemon that is slow to answer must not be taken for one that is down, and be stopped.
	for tries := 1; err != nil && pid != 0 && tries < statusTries; tries++ {
		status, err = system.Status(ctx)
	}
	if err == nil {
		if status.PID != pid {
			return errNotTheService(status.PID)
		}
		i.before = &status
	}
	// If a package manager or the operator has already replaced the file, the process holds the only copy.
	var running []byte
	replaced := localBinary
	if i.packaged && i.receipt.Files[localBinary] == "" {
		replaced = packagedBinary
	}
	if i.before != nil && !t.Has(rollbackPath) && t.hasChecksum(replaced, checksum(i.release.Binary)) {
		running, _ = os.ReadFile(t.Path(fmt.Sprintf("/proc/%d/exe", pid))) // A dry run by another user cannot, and need not.
	}
	i.add(step{undo: func(ctx context.Context) error {
		err := errors.Join(i.runFromCopy(running, replaced), system.systemctl(ctx, "daemon-reload"))
		if err != nil || pid == 0 || !i.restarted {
			return err
		}
		if i.inPlace && !t.Has(rollbackPath) && system.Restart(ctx) == nil {
			return nil
		}
		return system.systemctl(ctx, "restart", unit)
	}})
	return nil
}

func errNotTheService(pid int) error {
	return fmt.Errorf("an hv-edge that is not the service uses %s: stop process %d first", StateDir, pid)
}

// runFromCopy makes the service run binary, unless that is what the unit finds at path.
func (i *installer) runFromCopy(binary []byte, path string) error {
	t := i.target
	if len(binary) == 0 || t.hasChecksum(path, checksum(binary)) {
		return nil
	}
	if err := errors.Join(t.mkdir(filepath.Dir(rollbackBinary)), t.mkdir(dropInDir), t.write(rollbackBinary, binary, 0o755)); err != nil {
		return err
	}
	return t.write(rollbackPath, render("rollback.conf", rollbackBinary), 0o644)
}

func (i *installer) planStart(ctx context.Context) {
	t, system := i.target, i.target.System
	if !i.upgrade && t.Has(config.SystemPinDir) {
		// The service could not reach these pins, and so could never lift their bans.
		i.add(step{what: "Detach the XDP program left by an earlier \"hv-edge run\"", do: func(context.Context) error { return system.ClearKernel() }})
	}
	what := "Start " + unit
	if i.inPlace = i.canRestartInPlace(ctx); i.inPlace {
		what = "Restart " + unit + ", while the bans stay in force and connections stay open"
	} else if i.before != nil {
		what = "Restart " + unit + ", while the bans stay in force"
	}
	hadState := t.Has(StateDir)
	i.add(step{
		what: what,
		do: func(ctx context.Context) error {
			if err := system.systemctl(ctx, "daemon-reload"); err != nil {
				return err
			}
			if i.inPlace {
				err := system.Restart(ctx)
				// After a failure the old version serves on, unless the daemon has died.
				status, unreachable := system.Status(context.WithoutCancel(ctx))
				i.restarted = err == nil || unreachable != nil || status.PID != i.before.PID || status.Version != i.before.Version
				return err
			}
			i.restarted = true
			return system.withLog(ctx, system.systemctl(ctx, "restart", unit))
		},
		undo: func(ctx context.Context) error {
			if !i.restarted || i.inPlace {
				return nil
			}
			err := system.systemctl(ctx, "stop", unit)
			if i.upgrade {
				return err
			}
			_ = system.systemctl(ctx, "reset-failed", unit) // It fails if there is nothing to forget.
			if err = errors.Join(err, t.removeFromKernel(ctx)); !hadState {
				err = errors.Join(err, os.RemoveAll(t.Path(StateDir)))
			}
			return err
		},
	})
	i.add(step{what: "Wait until it is healthy", do: func(ctx context.Context) error {
		return system.withLog(ctx, system.awaitHealth(ctx, i.release.Version, i.before))
	}})
}

// canRestartInPlace is false for a release without workers, and where systemd has to apply a changed unit.
func (i *installer) canRestartInPlace(ctx context.Context) bool {
	t := i.target
	if i.before == nil || i.before.Worker.PID == 0 || t.Has(rollbackPath) || i.unitChanges {
		return false
	}
	changed, err := t.System.Run(ctx, "systemctl", "show", "--value", "--property=NeedDaemonReload", unit)
	return err == nil && changed != "yes"
}
