package kernel

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// confined calls f on the host. If HV_TEST_CAPABILITIES holds a mask, in the hex of
// /proc/PID/status, f has only those capabilities in effect. The rig itself needs more.
func (r *rig) confined(f func() error) error {
	text := os.Getenv("HV_TEST_CAPABILITIES")
	if text == "" {
		return r.host.Do(f)
	}
	mask, err := strconv.ParseUint(text, 16, 64)
	if err != nil {
		return fmt.Errorf("HV_TEST_CAPABILITIES: %w", err)
	}
	return r.host.Do(func() error {
		header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
		var all [2]unix.CapUserData
		if err := unix.Capget(header, &all[0]); err != nil {
			return err
		}
		few := all
		few[0].Effective, few[1].Effective = uint32(mask), uint32(mask>>32)
		if err := unix.Capset(header, &few[0]); err != nil {
			return err
		}
		return errors.Join(f(), unix.Capset(header, &all[0]))
	})
}
