package lab

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hv-edge/hv-edge/edge/control"
)

// Appliance is one installation of hv-edge on the lab's host. It can be started and stopped repeatedly.
type Appliance struct {
	// Dir holds its configuration, log and state.
	Dir string
	// As, if set, is the user and the capabilities that it runs with.
	As *syscall.SysProcAttr
	// Env is added to its environment.
	Env []string
	// Under, if set, is a command that runs it, such as prlimit with its flags.
	Under []string

	lab    *Lab
	daemon *exec.Cmd
}

// Install writes a configuration: the lab's pin directory, followed by settings.
func (l *Lab) Install(settings string) (*Appliance, error) {
	dir, err := os.MkdirTemp(l.Dir, "appliance")
	if err != nil {
		return nil, err
	}
	a := &Appliance{Dir: dir, lab: l}
	l.undo = append(l.undo, func() error { a.Kill(); return nil })
	return a, a.Configure(settings)
}

// Configure replaces the configuration file.
func (a *Appliance) Configure(settings string) error {
	text := fmt.Sprintf("pin_dir = %q\n%s", filepath.Join(a.lab.bpfDir(), "hv-edge"), settings)
	return os.WriteFile(filepath.Join(a.Dir, "hv-edge.toml"), []byte(text), 0o644)
}

// StateDir is where it keeps its state.
func (a *Appliance) StateDir() string { return filepath.Join(a.Dir, "state") }

func (a *Appliance) command(args ...string) *exec.Cmd {
	line := slices.Concat(a.Under, []string{a.lab.binary}, args)
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Env = append(os.Environ(), "HV_EDGE_STATE_DIR="+a.StateDir(), "HV_EDGE_CONFIG="+filepath.Join(a.Dir, "hv-edge.toml"))
	cmd.Env, cmd.SysProcAttr = append(cmd.Env, a.Env...), a.As
	return cmd
}

// Start runs "hv-edge run" with these flags, and returns once it is ready.
func (a *Appliance) Start(flags ...string) error {
	log, err := os.Create(filepath.Join(a.Dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	daemon := a.command(append([]string{"run"}, flags...)...)
	daemon.Stderr = log
	banner, err := daemon.StdoutPipe()
	if err != nil {
		return err
	}
	if err := a.lab.Host.Start(daemon); err != nil {
		return err
	}
	if _, err := bufio.NewReader(banner).ReadString('\n'); err != nil {
		return fmt.Errorf("hv-edge run: %w: %s", daemon.Wait(), a.Log())
	}
	a.daemon = daemon
	return nil
}

// Launch runs "hv-edge run", and returns without waiting for it. Nothing is logged.
func (a *Appliance) Launch() error {
	daemon := a.command("run")
	if err := a.lab.Host.Start(daemon); err != nil {
		return err
	}
	a.daemon = daemon
	return nil
}

// Log returns what the daemon has logged since it last started.
func (a *Appliance) Log() string {
	text, err := os.ReadFile(filepath.Join(a.Dir, "log"))
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// PID returns the running daemon's process id.
func (a *Appliance) PID() int { return a.daemon.Process.Pid }

// WorkerPID returns the process id of the worker that serves, or 0.
func (a *Appliance) WorkerPID() int {
	status, _ := Query[control.Status](a, "status") // A daemon that does not answer has none that serves.
	return status.Worker.PID
}

// Stop ends the daemon as a service manager would.
func (a *Appliance) Stop() error { return a.signal(syscall.SIGTERM) }

// Kill ends the daemon, if it runs, with kill -9.
func (a *Appliance) Kill() { _ = a.signal(syscall.SIGKILL) }

func (a *Appliance) signal(s syscall.Signal) error {
	if a.daemon == nil {
		return nil
	}
	daemon := a.daemon
	a.daemon = nil
	return errors.Join(daemon.Process.Signal(s), daemon.Wait())
}

// Run runs an hv-edge command on the host, and returns its output. An error includes its standard error.
func (a *Appliance) Run(args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := a.command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := a.lab.Host.Start(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		err = fmt.Errorf("hv-edge %.80s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return stdout.String(), err
}

// Show writes a command and its output, as in a terminal.
func (a *Appliance) Show(w io.Writer, args ...string) error {
	output, err := a.Run(args...)
	fmt.Fprintf(w, "\n$ hv-edge %s\n%s", strings.Join(args, " "), output)
	return err
}

// Query runs a command with --json, and decodes its output.
func Query[T any](a *Appliance, args ...string) (result T, err error) {
	output, err := a.Run(append(args, "--json")...)
	if err == nil {
		err = json.Unmarshal([]byte(output), &result)
	}
	return result, err
}
