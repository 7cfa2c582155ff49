package service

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
}

// Install plans a first install or an upgrade.
func (h Host) Install(ctx context.Context, release Release) (*Plan, error) {
	receipt, err := h.readReceipt()
	if err := errors.Join(err, h.checkLinks()); err != nil {
		return nil, err
	}
	i := &installer{Plan: &Plan{host: h}, release: release, receipt: receipt, upgrade: h.Has(unitPath), packaged: h.Has(packagedBinary)}
	if h.System != nil {
		if err := i.planRecovery(ctx); err != nil {
			return nil, err
		}
	}
	i.planFiles()
	if h.System != nil {
		i.planAccount(ctx)
	} else if users, _ := os.ReadFile(h.Path("/etc/passwd")); !strings.Contains("\n"+string(users), "\n"+Account+":") {
		i.receipt.MadeAccount = true // when the image boots
	}
	if err := i.planReceipt(); err != nil {
		return nil, err
	}
	if h.System != nil {
		i.planStart()
	}
	return i.Plan, nil
}

func (i *installer) planFiles() {
	h, binary := i.host, localBinary
	if i.packaged {
		binary = packagedBinary
		i.notef("%s belongs to a package, and stays where it is.", packagedBinary)
		// An earlier copy would come first on the PATH.
		if h.holds(localBinary, i.receipt.Files[localBinary]) {
			i.drop(localBinary)
		}
		delete(i.receipt.Files, localBinary)
	} else {
		i.put(localBinary, i.release.Binary, 0o755)
	}
	if !h.Has(configPath) {
		i.put(configPath, i.release.Config, 0o644)
	}
	i.putUnlessEdited(accountPath, render("sysusers.conf", Account))
	i.putUnlessEdited(mountPath, render("bpf.mount", Account))
	i.putUnlessEdited(unitPath, render("hv-edge.service", binary))
	if !i.upgrade && !h.Has(wantedPath) {
		i.makeParents(wantedPath)
		i.change("Enable "+unit+" at boot", wantedPath, func() error { return os.Symlink(unitPath, h.Path(wantedPath)) })
	}
	if h.Has(rollbackPath) {
		i.drop(rollbackPath)
		i.drop(rollbackBinary)
		i.add(step{finish: func() { h.removeIfEmpty(dropInDir, filepath.Dir(rollbackBinary)) }})
	}
}

func (i *installer) putUnlessEdited(path string, content []byte) {
	h := i.host
	if h.Has(path) && !h.holds(path, i.receipt.Files[path]) && !h.holds(path, checksum(content)) {
		i.notef("%s has been edited, and is kept. To get this version's, delete it and install again.", path)
		return
	}
	i.put(path, content, 0o644)
}

func (i *installer) put(path string, content []byte, mode fs.FileMode) {
	h := i.host
	if i.receipt.Files[path] = checksum(content); h.holds(path, i.receipt.Files[path]) {
		return
	}
	verb := "Write "
	if h.Has(path) {
		verb = "Replace "
	}
	i.makeParents(path)
	i.change(verb+h.Path(path), path, func() error { return h.write(path, content, mode) })
}

func (i *installer) drop(path string) {
	i.change("Remove "+i.host.Path(path), path, func() error { return i.host.remove(path) })
}

func (i *installer) makeParents(path string) {
	h := i.host
	for _, dir := range h.missingDirs(filepath.Dir(path)) {
		if !slices.Contains(i.receipt.Dirs, dir) {
			i.receipt.Dirs = append(i.receipt.Dirs, dir)
		}
		i.add(step{
			do:   func(context.Context) error { return h.mkdir(dir) },
			undo: func(context.Context) error { h.removeIfEmpty(dir); return nil },
		})
	}
}

func (i *installer) planReceipt() error {
	text, err := json.MarshalIndent(i.receipt, "", "  ")
	i.change("", receiptPath, func() error { return i.host.write(receiptPath, append(text, '\n'), 0o644) })
	return err
}

func (i *installer) planAccount(ctx context.Context) {
	h := i.host
	if h.System.knows(ctx, "passwd") {
		return
	}
	i.receipt.MadeAccount = true
	i.add(step{
		what: "Add the user and group " + Account,
		do: func(ctx context.Context) error {
			_, err := h.System.Run(ctx, "systemd-sysusers", h.Path(accountPath))
			return err
		},
		undo: func(ctx context.Context) error { return errors.Join(h.disown(ctx), h.System.removeAccount(ctx)) },
	})
}

// planRecovery looks at what runs now. It adds the step that is undone last, when the old files are back.
func (i *installer) planRecovery(ctx context.Context) error {
	h, system := i.host, i.host.System
	if i.packaged && !h.holds(packagedBinary, checksum(i.release.Binary)) {
		return fmt.Errorf("a package has installed another hv-edge as %s: run that one, or upgrade or remove the package", packagedBinary)
	}
	pid, err := h.mainPID(ctx)
	if err != nil {
		return err
	}
	if status, err := system.Status(ctx); err == nil {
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
	if i.before != nil && !h.Has(rollbackPath) && h.holds(replaced, checksum(i.release.Binary)) {
		running, _ = os.ReadFile(h.Path(fmt.Sprintf("/proc/%d/exe", pid))) // A dry run by another user cannot, and need not.
	}
	i.add(step{undo: func(ctx context.Context) error {
		err := errors.Join(i.runFromCopy(running, replaced), system.systemctl(ctx, "daemon-reload"))
		if err != nil || pid == 0 || !i.restarted {
			return err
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
	h := i.host
	if len(binary) == 0 || h.holds(path, checksum(binary)) {
		return nil
	}
	if err := errors.Join(h.mkdir(filepath.Dir(rollbackBinary)), h.mkdir(dropInDir), h.write(rollbackBinary, binary, 0o755)); err != nil {
		return err
	}
	return h.write(rollbackPath, render("rollback.conf", rollbackBinary), 0o644)
}

func (i *installer) planStart() {
	h, system := i.host, i.host.System
	if !i.upgrade && h.Has(config.SystemPinDir) {
		// The service could not reach these pins, and so could never lift their bans.
		i.add(step{what: "Detach the XDP program that a run by hand left", do: func(context.Context) error { return system.ClearKernel() }})
	}
	what := "Start " + unit
	if i.before != nil {
		what = "Restart " + unit + ", with the bans in force meanwhile"
	}
	hadState := h.Has(StateDir)
	i.add(step{
		what: what,
		do: func(ctx context.Context) error {
			if err := system.systemctl(ctx, "daemon-reload"); err != nil {
				return err
			}
			i.restarted = true
			return system.withLog(ctx, system.systemctl(ctx, "restart", unit))
		},
		undo: func(ctx context.Context) error {
			if !i.restarted {
				return nil
			}
			err := system.systemctl(ctx, "stop", unit)
			if i.upgrade {
				return err
			}
			_ = system.systemctl(ctx, "reset-failed", unit) // It fails if there is nothing to forget.
			if err = errors.Join(err, h.leaveKernel(ctx)); !hadState {
				err = errors.Join(err, os.RemoveAll(h.Path(StateDir)))
			}
			return err
		},
	})
	i.add(step{what: "Wait until it is healthy", do: func(ctx context.Context) error {
		return system.withLog(ctx, system.awaitHealth(ctx, i.release.Version, i.before))
	}})
}
