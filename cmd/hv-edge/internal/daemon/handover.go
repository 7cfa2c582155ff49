package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
)

const (
	handoverFormat = 1
	// handoverVariable names the descriptor that holds the handover.
	handoverVariable = "HV_EDGE_HANDOVER"
	// longestStart lets a node migrate a large store.
	longestStart = 11 * time.Minute
)

// handover is what the daemon leaves to the program that replaces it in the same process.
// Other releases read it, so it may gain fields, but any other change needs a new format.
type handover struct {
	// Binary is the path that a restart runs.
	Binary    string
	Restarted Restarted
	Drain     time.Duration
	Estate    []byte

	// FDs are all the descriptors that the rest names. Old is the binary to go back to.
	FDs                   []int
	Old, Control, Metrics int
	// Log is the ends of the workers' standard error. They are not among FDs, since they stay open for good.
	Log [2]int
	// MetricsAsked is the configured address that Metrics is bound to, if any.
	MetricsAsked netip.AddrPort
	// Started and Reloaded are the settings to go back to.
	Started, Reloaded config.Source

	// self is the descriptor that holds all this.
	self int
}

// failureVariable holds the reason if the new program has given the handover back.
const failureVariable = "HV_EDGE_HANDOVER_FAILED"

// takeHandover returns nil at a first start. The failure is set if this is the old program again.
func takeHandover() (h *handover, failure string, err error) {
	number, failure := os.Getenv(handoverVariable), os.Getenv(failureVariable)
	fd, err := strconv.Atoi(number)
	if err != nil {
		return nil, "", nil //nolint:nilerr // Without the variable, nothing was handed over.
	}
	h = &handover{self: fd}
	text, err := os.ReadFile("/proc/self/fd/" + number)
	if err := errors.Join(err, json.Unmarshal(text, h), os.Unsetenv(handoverVariable), os.Unsetenv(failureVariable)); err != nil {
		return nil, "", fmt.Errorf("read the handover: %w", err)
	}
	h.FDs = append(h.FDs, fd)
	h.setInheritable(false)
	workerLog.resume(h.Log)
	return h, failure, nil
}

func (h *handover) setInheritable(inheritable bool) {
	flags := unix.FD_CLOEXEC
	if inheritable {
		flags = 0
	}
	for _, fd := range slices.Concat(h.FDs, h.Log[:]) {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFD, flags) // It fails only for a closed descriptor.
	}
}

func (h *handover) close() {
	for _, fd := range h.FDs {
		unix.Close(fd)
	}
}

// handOver replaces this program by the binary on disk. It returns only if neither that nor this one can be run.
func (d *daemon) handOver(drain time.Duration) error {
	old, err := unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return errors.Join(fmt.Errorf("open the running binary: %w", err), d.close())
	}
	h := handover{
		Binary: d.binary, Restarted: *d.restarted.Load(), Drain: drain, Old: old, Control: d.controlFD, Log: workerLog.ends,
		Started: d.Config.Source, Reloaded: d.settings.Load().Source,
	}
	// A full disk must not end the workers too.
	if h.Estate, h.FDs, err = d.edge.Leave(); err != nil {
		d.log.Error("not all was saved before the restart", "error", err)
	}
	if h.FDs = append(h.FDs, old, d.controlFD); d.metrics.IsValid() {
		h.Metrics, h.MetricsAsked, h.FDs = d.metricsFD, d.Config.Metrics, append(h.FDs, d.metricsFD)
	}
	file, err := inMemory(h)
	if err != nil {
		return err
	}
	defer file.Close()
	h.self = int(file.Fd())
	h.FDs = append(h.FDs, h.self)
	return d.goBack(&h, d.exec(&h, d.binary))
}

// goBack replaces this program by the one that made the handover.
func (d *daemon) goBack(h *handover, cause error) error {
	failure := failureVariable + "=" + strings.ToValidUTF8(strings.ReplaceAll(fmt.Sprintf("%.4000v", cause), "\x00", ""), "?")
	return errors.Join(cause, d.exec(h, fmt.Sprint("/proc/self/fd/", h.Old), failure))
}

func (d *daemon) exec(h *handover, path string, variables ...string) error {
	// The next program would die of this signal before it can catch it.
	signal.Ignore(syscall.SIGHUP)
	// Nor can it answer systemd's watchdog before it serves.
	if d.log != nil {
		d.notify(fmt.Sprint("EXTEND_TIMEOUT_USEC=", longestStart.Microseconds()))
	}
	workerLog.stop()
	return d.first.do(func() error {
		h.setInheritable(true)
		err := capabilities.Bequeath()
		if err == nil {
			err = syscall.Exec(path, os.Args, append(append(os.Environ(), variables...), fmt.Sprint(handoverVariable, "=", h.self)))
		}
		return fmt.Errorf("run %s: %w", path, err)
	})
}
