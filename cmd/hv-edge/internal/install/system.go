package install

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/kernel"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
)

// commandTimeout outlasts systemd's own for a stop and a start.
const commandTimeout = 4 * time.Minute

// System is what an install needs of a running machine. Tests replace it.
type System struct {
	// Run runs a program, and returns what it printed.
	Run func(ctx context.Context, program string, args ...string) (string, error)
	// Status asks the daemon in [StateDir].
	Status func(ctx context.Context) (daemon.Status, error)
	// Restart has that daemon run the binary on disk, and closes no connection.
	Restart func(ctx context.Context) error
	// ClearKernel removes the bans from the kernel.
	ClearKernel func() error
}

// ThisMachine is the target without --root.
func ThisMachine() Target {
	return Target{Root: "/", System: &System{
		Run: run, ClearKernel: clearKernel,
		Status: func(ctx context.Context) (daemon.Status, error) { return daemon.GetStatus(ctx, StateDir) },
		Restart: func(ctx context.Context) error {
			_, err := daemon.Restart(ctx, StateDir, daemon.RestartRequest{})
			return err
		},
	}}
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
	return daemon.ForgetKernel(StateDir)
}

func run(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	output, err := command.CombinedOutput()
	text := strings.TrimSpace(string(output))
	if err != nil {
		return text, fmt.Errorf("%s: %w\n%s", strings.Join(command.Args, " "), err, text)
	}
	return text, nil
}

func (s *System) systemctl(ctx context.Context, args ...string) error {
	_, err := s.Run(ctx, "systemctl", args...)
	return err
}

// mainPID is zero unless the service runs.
func (t Target) mainPID(ctx context.Context) (int, error) {
	if !t.Has(unitPath) {
		return 0, nil
	}
	text, err := t.System.Run(ctx, "systemctl", "show", "--value", "--property=MainPID", unit)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(text)
}

// hasAccount reports whether the account is in a database of getent's: passwd or group.
func (s *System) hasAccount(ctx context.Context, database string) bool {
	_, err := s.Run(ctx, "getent", database, Account)
	return err == nil
}

func (s *System) removeAccount(ctx context.Context) (err error) {
	if s.hasAccount(ctx, "passwd") {
		_, err = s.Run(ctx, "userdel", Account)
	}
	// userdel leaves a group that has members.
	if err == nil && s.hasAccount(ctx, "group") {
		_, err = s.Run(ctx, "groupdel", Account)
	}
	return err
}

// removeFromKernel lifts the stopped service's bans, and unmounts its BPF file system.
func (t Target) removeFromKernel(ctx context.Context) error {
	var err error
	// While the service keeps failing, each new try runs the preload too.
	if t.Has(preloadPath) {
		err = t.System.systemctl(ctx, "stop", preloadUnit)
	}
	err = errors.Join(err, t.System.ClearKernel())
	if t.Has(mountPath) {
		err = errors.Join(err, t.System.systemctl(ctx, "stop", mountUnit))
	}
	t.removeIfEmpty(config.ServicePinDir, runtimeDir, logDir)
	return err
}

// chownStateToRoot gives the data to root, so that the next user with the account's id cannot read the keys or the logs.
func (t Target) chownStateToRoot(ctx context.Context) error {
	for _, dir := range []string{StateDir, logDir} {
		if !t.Has(dir) {
			continue
		}
		if _, err := t.System.Run(ctx, "chown", "-R", "0:0", t.Path(dir)+"/"); err != nil {
			return err
		}
	}
	return nil
}
