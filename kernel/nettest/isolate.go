// Package nettest builds private networks for tests and demonstrations.
//
// A program first calls [Isolate], or [Main] from TestMain. From then on it
// cannot reach the machine's network, and every namespace, mount and process
// that it makes ends with it, even after kill -9.
package nettest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// outerEnv tells the isolated process which network namespace it came from.
const outerEnv = "HV_NETTEST_OUTER"

// errNotIsolated is nil once this process is isolated, and otherwise says why not.
var errNotIsolated = errors.New("nettest.Isolate has not been called")

// Isolate runs the current program again, with the same arguments, in new
// network, mount and PID namespaces. There it returns nil, with loopback up,
// while the original process waits and exits with the same status. It returns
// an error, in the original process, if the namespaces cannot be made.
// Call it first thing in main.
func Isolate() error {
	errNotIsolated = isolate()
	return errNotIsolated
}

func isolate() error {
	here, err := os.Readlink("/proc/thread-self/ns/net")
	if err != nil {
		return fmt.Errorf("identify the network namespace: %w", err)
	}
	if outer := os.Getenv(outerEnv); outer == "" || outer == here {
		status, err := runIsolated(here)
		if err == nil {
			os.Exit(status)
		}
		return err
	}
	if os.Getpid() != 1 {
		return nil // a descendant of the isolated process
	}
	// Both file systems describe the namespaces of whoever mounted them.
	for dir, kind := range map[string]string{"/proc": "proc", "/sys": "sysfs"} {
		if err := unix.Mount(kind, dir, kind, unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
			return fmt.Errorf("mount %s: %w", dir, err)
		}
	}
	return loopbackUp()
}

func runIsolated(outer string) (exitStatus int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, fmt.Errorf("find the running program: %w", err)
	}
	// The parent-death signal is tied to the thread that forks.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	cmd := &exec.Cmd{
		Path: self, Args: os.Args, Env: append(os.Environ(), outerEnv+"="+outer),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags:   unix.CLONE_NEWNET | unix.CLONE_NEWPID,
			Unshareflags: unix.CLONE_NEWNS, // this way Go also makes every mount private
			Pdeathsig:    unix.SIGKILL,
		},
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGHUP)
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("make private namespaces (this needs root): %w", err)
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s) // fails only once it has exited
		}
	}()
	_ = cmd.Wait() // the exit status is read below
	if !cmd.ProcessState.Exited() {
		return 1, nil
	}
	return cmd.ProcessState.ExitCode(), nil
}

func loopbackUp() error {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return fmt.Errorf("bring loopback up: %w", err)
	}
	return nil
}

// MountBPF mounts an empty BPF file system on dir, an existing directory.
// Only the isolated process and its descendants see it.
func MountBPF(dir string) (unmount func() error, err error) {
	if errNotIsolated != nil {
		return nil, errNotIsolated
	}
	if err := unix.Mount("bpf", dir, "bpf", 0, "mode=0700"); err != nil {
		return nil, fmt.Errorf("mount a BPF file system on %s: %w", dir, err)
	}
	return func() error { return unix.Unmount(dir, unix.MNT_DETACH) }, nil
}
