package install

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
)

// Uninstall plans the removal of what Install added. Data, identity and the operator's
// edits stay, unless purge is set. After a failure, a new plan removes what is left.
func (t Target) Uninstall(purge bool) (*Plan, error) {
	receipt, err := t.readReceipt()
	if err := errors.Join(err, t.checkLinks()); err != nil {
		return nil, err
	}
	p := &Plan{target: t}
	installed := t.Has(unitPath) || t.Has(receiptPath)
	if t.System != nil {
		p.planStop(installed, purge, receipt.MadeAccount)
	}
	for _, path := range []string{wantedPath, rollbackPath, rollbackBinary} {
		p.planRemoval(path, os.Remove)
	}
	for _, path := range []string{unitPath, preloadPath, mountPath, accountPath} {
		if purge || !t.Has(path) || t.hasChecksum(path, receipt.Files[path]) {
			p.planRemoval(path, os.Remove)
			continue
		}
		p.add(step{what: "Move the edited " + t.Path(path) + " aside, as .saved", do: func(context.Context) error {
			return os.Rename(t.Path(path), t.Path(path+".saved"))
		}})
	}
	if receipt.Files[localBinary] != "" {
		p.planRemoval(localBinary, os.Remove)
	}
	p.planData(purge, receipt)
	if installed {
		p.add(step{do: func(ctx context.Context) error {
			if err := t.remove(receiptPath); err != nil {
				return err
			}
			slices.Reverse(receipt.Dirs)
			t.removeIfEmpty(append([]string{dropInDir, filepath.Dir(rollbackBinary)}, receipt.Dirs...)...)
			if t.System == nil {
				return nil
			}
			return t.System.systemctl(ctx, "daemon-reload")
		}})
	}
	return p, nil
}

func (p *Plan) planStop(installed, purge, madeAccount bool) {
	t := p.target
	if t.Has(unitPath) {
		p.add(step{what: "Stop " + unit, do: func(ctx context.Context) error {
			err := t.System.systemctl(ctx, "stop", unit)
			_ = t.System.systemctl(ctx, "reset-failed", unit) // It fails if there is nothing to forget.
			return err
		}})
	}
	if purge && t.Has(StateDir) {
		p.add(step{do: func(ctx context.Context) error {
			if status, err := t.System.Status(ctx); err == nil {
				return errNotTheService(status.PID)
			}
			return nil
		}})
	}
	if installed {
		p.add(step{what: "Remove the bans from the kernel", do: t.removeFromKernel})
	}
	if madeAccount {
		p.add(step{what: "Remove the user and group " + Account, do: func(ctx context.Context) error {
			if err := t.chownStateToRoot(ctx); err != nil {
				return err
			}
			return t.System.removeAccount(ctx)
		}})
	}
}

func (p *Plan) planData(purge bool, receipt receipt) {
	t := p.target
	if purge {
		for _, dir := range []string{StateDir, logDir, dropInDir, filepath.Dir(configPath)} {
			p.planRemoval(dir, os.RemoveAll)
		}
		return
	}
	if t.hasChecksum(configPath, receipt.Files[configPath]) {
		p.planRemoval(configPath, os.Remove)
	} else if t.Has(configPath) {
		p.notef("Your configuration stays in %s.", t.Path(configPath))
	}
	if t.Has(StateDir) {
		p.notef("The data and the identity stay in %s. --purge removes them.", t.Path(StateDir))
	}
	if logs, _ := os.ReadDir(t.Path(logDir)); len(logs) > 0 {
		p.notef("The logs stay in %s.", t.Path(logDir))
	}
}

func (p *Plan) planRemoval(path string, remove func(string) error) {
	if full := p.target.Path(path); p.target.Has(path) {
		p.add(step{what: "Remove " + full, do: func(context.Context) error { return remove(full) }})
	}
}
