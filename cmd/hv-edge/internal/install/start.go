package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
)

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
	} else if pid != 0 {
		// An upgrade may be the cure for a daemon that hangs.
		i.silent = true
	}
	// If a package manager or the operator has already replaced the file, the process holds the only copy.
	var running []byte
	replaced := localBinary
	if i.packaged && i.receipt.Files[localBinary] == "" {
		replaced = packagedBinary
	}
	if pid != 0 && !t.Has(rollbackPath) && t.hasChecksum(replaced, checksum(i.release.Binary)) {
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
	} else if i.silent {
		what = "Restart " + unit + " through systemd, which closes its connections, since its status cannot be read"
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
