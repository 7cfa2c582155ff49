package edge

import (
	"fmt"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"golang.org/x/sys/unix"
)

// fitToMachine lowers host to what this process's memory and descriptors allow.
func fitToMachine(host *HostLimits) (changes []string, err error) {
	memory, err := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)()
	if err != nil {
		return nil, fmt.Errorf("find the memory size: %w", err)
	}
	var descriptors unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors); err != nil {
		return nil, fmt.Errorf("find the limit on open files: %w", err)
	}
	return host.Fit(memory, descriptors.Cur), nil
}
