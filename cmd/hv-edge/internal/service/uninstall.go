package service

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
)

// Uninstall plans the removal of what Install added. Data, identity and the operator's
// edits stay, unless purge is set. After a failure, a new plan takes up what is left.
func (h Host) Uninstall(purge bool) (*Plan, error) {
	receipt, err := h.readReceipt()
	if err := errors.Join(err, h.checkLinks()); err != nil {
		return nil, err
	}
	p := &Plan{host: h}
	installed := h.Has(unitPath) || h.Has(receiptPath)
	if h.System != nil {
		p.planStop(installed, purge, receipt.MadeAccount)
	}
	for _, path := range []string{wantedPath, rollbackPath, rollbackBinary} {
		p.planRemoval(path, os.Remove)
	}
	for _, path := range []string{unitPath, mountPath, accountPath} {
		if purge || !h.Has(path) || h.holds(path, receipt.Files[path]) {
			p.planRemoval(path, os.Remove)
			continue
		}
		p.add(step{what: "Move the edited " + h.Path(path) + " aside, as .saved", do: func(context.Context) error {
			return os.Rename(h.Path(path), h.Path(path+".saved"))
		}})
	}
	if receipt.Files[localBinary] != "" {
		p.planRemoval(localBinary, os.Remove)
	}
	p.planData(purge, receipt)
	if installed {
		p.add(step{do: func(ctx context.Context) error {
			if err := h.remove(receiptPath); err != nil {
				return err
			}
			slices.Reverse(receipt.Dirs)
			h.removeIfEmpty(append([]string{dropInDir, filepath.Dir(rollbackBinary)}, receipt.Dirs...)...)
			if h.System == nil {
				return nil
			}
			return h.System.systemctl(ctx, "daemon-reload")
		}})
	}
	return p, nil
}

func (p *Plan) planStop(installed, purge, madeAccount bool) {
	h := p.host
	if h.Has(unitPath) {
		p.add(step{what: "Stop " + unit, do: func(ctx context.Context) error {
			err := h.System.systemctl(ctx, "stop", unit)
			_ = h.System.systemctl(ctx, "reset-failed", unit) // It fails if there is nothing to forget.
			return err
		}})
	}
	if purge && h.Has(StateDir) {
		p.add(step{do: func(ctx context.Context) error {
			if status, err := h.System.Status(ctx); err == nil {
				return errNotTheService(status.PID)
			}
			return nil
		}})
	}
	if installed {
		p.add(step{what: "Remove the bans from the kernel", do: h.leaveKernel})
	}
	if madeAccount {
		p.add(step{what: "Remove the user and group " + Account, do: func(ctx context.Context) error {
			if err := h.disown(ctx); err != nil {
				return err
			}
			return h.System.removeAccount(ctx)
		}})
	}
}

func (p *Plan) planData(purge bool, receipt receipt) {
	h := p.host
	if purge {
		for _, dir := range []string{StateDir, dropInDir, filepath.Dir(configPath)} {
			p.planRemoval(dir, os.RemoveAll)
		}
		return
	}
	if h.holds(configPath, receipt.Files[configPath]) {
		p.planRemoval(configPath, os.Remove)
	} else if h.Has(configPath) {
		p.notef("Your configuration stays in %s.", h.Path(configPath))
	}
	if h.Has(StateDir) {
		p.notef("The data and the identity stay in %s. --purge removes them.", h.Path(StateDir))
	}
}

func (p *Plan) planRemoval(path string, remove func(string) error) {
	if full := p.host.Path(path); p.host.Has(path) {
		p.add(step{what: "Remove " + full, do: func(context.Context) error { return remove(full) }})
	}
}
