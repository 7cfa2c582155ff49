package edge

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/internal/store"
)

// fitToMachine lowers host to what this process's memory and descriptors allow.
func fitToMachine(host *HostLimits, proxying bool) (changes []string, err error) {
	memory, err := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)()
	if err != nil {
		return nil, fmt.Errorf("find the memory size: %w", err)
	}
	return host.Fit(memory, descriptorLimit(), proxying), nil
}

func descriptorLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // It fails only for an unknown resource.
	return limit.Cur
}

func thisBoot(now time.Time) store.Boot {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Without it, each start counts as a reboot.
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime) // It fails only for an unknown clock.
	return store.Boot{ID: strings.TrimSpace(string(id)), Began: now.Add(-time.Duration(uptime.Nano()))}
}
