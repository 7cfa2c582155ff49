package kernelrows

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// cores gives the offender a processor of its own, as if it were on another machine.
// Otherwise the server that it wakes runs in its place, and it notices a drop late.
type cores struct {
	all, offender, server unix.CPUSet
}

// withCores keeps this process, and those that it starts, on the server's processors while do runs.
func withCores(do func(*cores) error) error {
	c := new(cores)
	if err := unix.SchedGetaffinity(0, &c.all); err != nil {
		return err
	}
	if c.all.Count() < 2 {
		return errors.New("this needs two processors")
	}
	first := 0
	for !c.all.IsSet(first) {
		first++
	}
	c.server = c.all
	c.server.Clear(first)
	c.offender.Set(first)
	// Go would otherwise follow the narrower set, and make the offender take turns with a server in this process.
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	defer runtime.SetDefaultGOMAXPROCS()
	err := moveThreads(&c.server)
	if err == nil {
		err = do(c)
	}
	return errors.Join(err, moveThreads(&c.all))
}

func moveThreads(to *unix.CPUSet) error {
	threads, err := procfs.AllThreads(os.Getpid())
	for _, thread := range threads {
		if failure := unix.SchedSetaffinity(thread.PID, to); !errors.Is(failure, unix.ESRCH) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (c *cores) asOffender(do func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.SchedSetaffinity(0, &c.offender); err != nil {
		return fmt.Errorf("move to the offender's processor: %w", err)
	}
	return errors.Join(do(), unix.SchedSetaffinity(0, &c.server))
}
