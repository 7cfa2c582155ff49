package daemon

import (
	"context"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// notifySystemd reports readiness, and pings the watchdog for as long as the daemon
// answers a request for its status. That takes the locks of the guard, the ban table
// and the kernel's mirror, so a deadlock in any of them ends in a restart.
func (d *daemon) notifySystemd(ctx context.Context) error {
	period, err := systemd.SdWatchdogEnabled(false)
	if err != nil {
		return err
	}
	d.notify(systemd.SdNotifyReady)
	var ticks <-chan time.Time
	if period > 0 {
		ticks = time.Tick(period / 4)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
			if _, err := GetStatus(ctx, d.StateDir); err == nil {
				d.notify(systemd.SdNotifyWatchdog)
			} else if ctx.Err() == nil {
				d.log.Error("the daemon does not answer on its control socket", "error", err)
			}
		}
	}
}

// notify does nothing outside systemd.
func (d *daemon) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		d.log.Warn("cannot notify systemd", "error", err)
	}
}
