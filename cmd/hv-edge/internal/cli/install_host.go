package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/service"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/kernel"
)

// target is the flags that install and uninstall share.
type target struct {
	root   string
	dryRun bool
}

func (t *target) addFlags(command *cobra.Command) {
	command.Flags().BoolVar(&t.dryRun, "dry-run", false, "print the plan, and change nothing")
	command.Flags().StringVar(&t.root, "root", "", "only change files, under this `directory`")
}

func (t *target) host(command *cobra.Command) (service.Host, error) {
	if command.Flags().Changed("root") {
		// An unset variable in a script must not mean this machine.
		if t.root == "" {
			return service.Host{}, usagef("--root needs a directory")
		}
		root, err := filepath.Abs(t.root)
		return service.Host{Root: root}, err
	}
	if command.Flags().Changed("state-dir") {
		if dir, _ := command.Flags().GetString("state-dir"); filepath.Clean(dir) != service.StateDir {
			return service.Host{}, usagef("--state-dir: the service always uses %s", service.StateDir)
		}
	}
	if !t.dryRun {
		if os.Geteuid() != 0 {
			return service.Host{}, errors.New("this needs root: use sudo, or see the plan with --dry-run")
		}
		// Losing the SSH session must not leave the work half done.
		signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	}
	return service.Host{Root: "/", System: &service.System{Run: service.Run, Status: serviceStatus, ClearKernel: clearKernel}}, nil
}

// lock keeps other installs and uninstalls off the host until unlock is called.
func (t *target) lock(host service.Host) (unlock func(), err error) {
	if t.dryRun || !host.Has("/") {
		return func() {}, nil
	}
	lock, err := host.Lock()
	if err != nil {
		return nil, err
	}
	return func() { lock.Close() }, nil
}

func serviceStatus(ctx context.Context) (daemon.Status, error) {
	return socket.Get[daemon.Status](ctx, service.StateDir, daemon.RouteStatus, nil)
}

func clearKernel() error {
	dirs := []string{config.ServicePinDir, config.SystemPinDir}
	// A broken configuration must not stand in the way.
	if settings, err := config.Load(config.DefaultPath); err == nil {
		dirs = append(dirs, settings.Edge.PinDir)
	}
	for _, dir := range dirs {
		if _, err := kernel.Cleanup(dir); err != nil {
			return err
		}
	}
	return daemon.ForgetKernel(service.StateDir)
}

// carryOut applies a plan, or prints it.
func (a *app) carryOut(ctx context.Context, plan *service.Plan, dryRun bool) error {
	announce := func(what string) {
		a.say("  %s", what)
		a.out.Flush()
	}
	if dryRun {
		a.say("This is a dry run, and changes nothing. The plan:")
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
		a.say("%s", note)
	}
	return nil
}
