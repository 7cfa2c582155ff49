package daemon

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// WorkerCommand is the hidden command that calls [RunWorker].
const WorkerCommand = "worker"

// The kernel ends a worker with the thread that started it, and an exec ends every thread
// but its own. So both happen on the first thread, which this keeps for Run's caller.
func init() { runtime.LockOSThread() }

// firstThread takes the calls that must run on it.
type firstThread chan func()

// lend runs the calls until task returns.
func (t firstThread) lend(task func() error) error {
	result := make(chan error, 1)
	go func() { result <- task() }()
	for {
		select {
		case call := <-t:
			call()
		case err := <-result:
			workerLog.stop()
			return err
		}
	}
}

func (t firstThread) do(call func() error) error {
	result := make(chan error)
	t <- func() { result <- call() }
	return <-result
}

// launch starts a worker from the running binary, which may no longer be the one on disk.
func (d *daemon) launch(link int) (*os.Process, error) {
	defer unix.Close(link)
	settings := d.settings.Load()
	if err := d.grants.prepare(d.StateDir, settings); err != nil {
		return nil, err
	}
	input, err := inMemory(assignment{
		Source: d.Config.Source, Reloaded: settings.Source, StateDir: d.StateDir, Metrics: d.metrics.IsValid(),
	})
	if err != nil {
		return nil, err
	}
	defer input.Close()
	log, err := workerLog.open()
	if err != nil {
		return nil, err
	}
	files := []uintptr{input.Fd(), uintptr(log), uintptr(log), linkFD: uintptr(link)}
	if d.metrics.IsValid() {
		files = append(files, uintptr(d.metricsFD))
	}
	var pid int
	if err := d.first.do(func() (err error) {
		pid, err = syscall.ForkExec("/proc/self/exe", []string{os.Args[0], WorkerCommand}, &syscall.ProcAttr{Env: os.Environ(), Files: files})
		return err
	}); err != nil {
		return nil, err
	}
	return os.FindProcess(pid)
}

// inMemory returns a file from which another program can read the value as JSON.
func inMemory[T assignment | handover](value T) (*os.File, error) {
	fd, err := unix.MemfdCreate("hv-edge", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "memory")
	text, err := json.Marshal(value)
	if err == nil {
		_, err = file.WriteAt(text, 0)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// hold returns a descriptor that keeps a listener open after it is closed.
func hold(l syscall.Conn) (held int, err error) {
	raw, err := l.SyscallConn()
	if err != nil {
		return 0, err
	}
	closed := raw.Control(func(fd uintptr) { held, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return held, errors.Join(closed, err)
}

// listenerAt leaves the descriptor open.
func listenerAt(fd int) (net.Listener, error) {
	other, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(other), "listener")
	defer file.Close()
	return net.FileListener(file)
}

// nameProcess mends what ps shows for a program that was started by a path in /proc.
func nameProcess(name string) {
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // The name is only a courtesy.
}
