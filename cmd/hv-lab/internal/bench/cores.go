package bench

import (
	"errors"
	"os"
	"runtime"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Side is the core that a server, or its load, has to itself.
type Side int

// The first and the last of the cores that we may use.
const (
	ServerSide Side = iota
	LoadSide
	BothSides
)

// sideCores is read once, before any thread has been confined.
var sideCores = sync.OnceValues(func() (sides [3]unix.CPUSet, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return sides, err
	}
	var cores []int
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	if len(cores) < 2 {
		return sides, errors.New("a server and its load need a core each")
	}
	sides[ServerSide].Set(cores[0])
	sides[LoadSide].Set(cores[len(cores)-1])
	sides[BothSides].Set(cores[0])
	sides[BothSides].Set(cores[len(cores)-1])
	return sides, nil
})

// Confine runs do on this side's core. The processes that it starts stay there.
func (s Side) Confine(do func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return s.confine(do, func(to *unix.CPUSet) error { return unix.SchedSetaffinity(0, to) })
}

// ConfineProcess is Confine for every thread of this process.
func (s Side) ConfineProcess(do func() error) error {
	// Go would otherwise follow the narrower set, and leave no processor for a thread on the other side.
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	defer runtime.SetDefaultGOMAXPROCS()
	return s.confine(do, func(to *unix.CPUSet) error {
		threads, err := procfs.AllThreads(os.Getpid())
		for _, thread := range threads {
			if failure := unix.SchedSetaffinity(thread.PID, to); !errors.Is(failure, unix.ESRCH) {
				err = errors.Join(err, failure)
			}
		}
		return err
	})
}

func (s Side) confine(do func() error, move func(*unix.CPUSet) error) error {
	var before unix.CPUSet
	sides, err := sideCores()
	if err := errors.Join(err, unix.SchedGetaffinity(0, &before)); err != nil {
		return err
	}
	if err = move(&sides[s]); err == nil {
		err = do()
	}
	return errors.Join(err, move(&before))
}
