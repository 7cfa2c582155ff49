package edge

import (
	"fmt"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"golang.org/x/sys/unix"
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
