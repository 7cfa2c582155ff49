package bench

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// CPUTime returns the processor time that a process and its living children have used so far.
func CPUTime(pid int) (time.Duration, error) {
	family, err := familyOf(pid)
	var seconds float64
	for _, process := range family {
		stat, _ := process.Stat() // A child may have ended since.
		seconds += stat.CPUTime()
	}
	return time.Duration(seconds * float64(time.Second)), err
}

// Memory returns what a process and its children hold, with each shared page counted once (PSS).
func Memory(pid int) (bytes uint64, err error) {
	family, err := familyOf(pid)
	for _, process := range family {
		usage, failure := process.ProcSMapsRollup()
		bytes, err = bytes+usage.Pss, errors.Join(err, failure)
	}
	return bytes, err
}

func familyOf(pid int) ([]procfs.Proc, error) {
	all, err := procfs.AllProcs()
	all = slices.DeleteFunc(all, func(process procfs.Proc) bool {
		stat, err := process.Stat()
		return err != nil || stat.PID != pid && stat.PPID != pid
	})
	if err == nil && len(all) == 0 {
		err = fmt.Errorf("process %d has ended", pid)
	}
	return all, err
}
