package bench

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

// CPUTime returns the processor time that a process and its living children have used so far.
func CPUTime(pid int) (time.Duration, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return 0, err
	}
	var seconds float64
	found := false
	for _, process := range all {
		if stat, err := process.Stat(); err == nil && (stat.PID == pid || stat.PPID == pid) {
			seconds, found = seconds+stat.CPUTime(), true
		}
	}
	if !found {
		return 0, fmt.Errorf("process %d has ended", pid)
	}
	return time.Duration(seconds * float64(time.Second)), nil
}
