package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/install"
)

// targetFlags are the flags that install and uninstall share.
type targetFlags struct {
	root   string
	dryRun bool
}

func (t *targetFlags) addFlags(command *cobra.Command) {
	command.Flags().BoolVar(&t.dryRun, "dry-run", false, "print the plan, and change nothing")
	command.Flags().StringVar(&t.root, "root", "", "only change files, under this `directory`")
}

func (t *targetFlags) target(command *cobra.Command) (install.Target, error) {
	if command.Flags().Changed("root") {
		// An unset variable in a script must not mean this machine.
		if t.root == "" {
			return install.Target{}, usagef("--root needs a directory")
		}
		root, err := filepath.Abs(t.root)
		return install.Target{Root: root}, err
	}
	if dir := command.Flag("state-dir"); dir.Changed && filepath.Clean(dir.Value.String()) != install.StateDir {
		return install.Target{}, usagef("--state-dir: the service always uses %s", install.StateDir)
	}
	if !t.dryRun {
		if os.Geteuid() != 0 {
			return install.Target{}, errors.New("this needs root: use sudo, or see the plan with --dry-run")
		}
		// Losing the SSH session must not leave the work half done.
		signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	}
	return install.ThisMachine(), nil
}

// applyPlan makes a plan while the target is locked, and applies it. A dry run only prints it.
func (a *app) applyPlan(ctx context.Context, target install.Target, dryRun bool, makePlan func() (*install.Plan, error)) error {
	if !dryRun && target.Has("/") {
		lock, err := target.Lock()
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	plan, err := makePlan()
	if err != nil {
		return err
	}
	announce := func(what string) {
		a.printLine("  %s", what)
		a.out.Flush()
	}
	if dryRun {
		a.printLine("This is a dry run, and changes nothing. The plan:")
		for _, what := range plan.Steps() {
			announce(what)
		}
	} else if err := plan.Apply(ctx, announce); err != nil {
		return err
	}
	if len(plan.Steps()) == 0 {
		announce("Nothing to do")
	}
	for _, note := range plan.Notes {
		a.printLine("%s", note)
	}
	return nil
}
