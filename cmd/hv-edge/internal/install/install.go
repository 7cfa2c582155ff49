package install

import (
	"context"
	"encoding/json"
	"errors"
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
	// silent is set if it runs, but gives no status.
	silent bool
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
	i.putUnlessEdited(preloadPath, render(preloadUnit, binary))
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
