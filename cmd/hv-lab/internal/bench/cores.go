package bench

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"
)

// Side is the core that a server, or the load upon it, has to itself.
type Side int

// The first and the last of the cores that we may use.
const (
	ServerSide Side = iota
	LoadSide
)

// Confine calls start, and keeps the processes that it starts on this side's core.
func (s Side) Confine(start func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	var cores []int
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	if len(cores) < 2 {
		return errors.New("a server and its load need a core each")
	}
	one.Set(cores[int(s)*(len(cores)-1)])
	if err := unix.SchedSetaffinity(0, &one); err != nil {
		return err
	}
	return errors.Join(start(), unix.SchedSetaffinity(0, &allowed))
}
