package daemon

import (
	"context"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
)

// notifySystemd reports readiness, and feeds the watchdog for as long as the daemon
// answers a request for its status. That takes the locks of the guard, the ban table
// and the kernel's mirror, so a deadlock in any of them ends in a restart.
func (d *daemon) notifySystemd(ctx context.Context) error {
	period, err := systemd.SdWatchdogEnabled(false)
	if err != nil {
		return err
	}
	d.notify(systemd.SdNotifyReady)
	defer d.notify(systemd.SdNotifyStopping)
	var beats <-chan time.Time
	if period > 0 {
		beats = time.Tick(period / 4)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-beats:
			if _, err := socket.Get[Status](ctx, d.StateDir, RouteStatus, nil); err == nil {
				d.notify(systemd.SdNotifyWatchdog)
			} else if ctx.Err() == nil {
				d.Logger.Error("the daemon does not answer itself", "error", err)
			}
		}
	}
}

// notify does nothing outside systemd.
func (d *daemon) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		d.Logger.Warn("cannot notify systemd", "error", err)
	}
}
