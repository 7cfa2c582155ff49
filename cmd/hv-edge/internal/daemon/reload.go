package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/node"
)

// Reloaded says what a reload did with each key that has changed.
type Reloaded struct {
	Applied      []string `json:"applied"`
	NeedsRestart []string `json:"needs_restart"`
	// Evicted is what a lower quota removed from the node.
	Evicted node.Evicted `json:"evicted,omitzero"`
}

func (d *daemon) reload() (result Reloaded, err error) {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	defer func() {
		if err != nil {
			d.Logger.Error("reload failed", "error", err)
		} else {
			d.Logger.Info("reloaded", "applied", result.Applied, "needs_restart", result.NeedsRestart)
		}
	}()
	wanted, err := d.Load()
	if err != nil {
		return result, fmt.Errorf("%w\nthe old settings stay in force", err)
	}
	old := d.settings.Load()
	next := *old
	from, to := &wanted.Edge, &next.Edge
	next.Profile, to.Limits, to.Networks, to.Host, to.TLS = wanted.Profile, from.Limits, from.Networks, from.Host, from.TLS
	to.Lists, to.Share.Caps = from.Lists, from.Share.Caps
	next.Node.QuotaBytes = wanted.Node.QuotaBytes
	to.Host.KeepFixed(&old.Edge.Host)
	if err = d.edge.Reload(*to); err == nil || errors.Is(err, edge.ErrNotInKernel) {
		d.settings.Store(&next)
		if d.node != nil && next.Node.QuotaBytes != old.Node.QuotaBytes {
			var failure error
			result.Evicted, failure = d.node.SetQuota(next.Node.QuotaBytes)
			err = errors.Join(err, failure)
		}
	}
	if err != nil {
		return result, err
	}
	result.Applied, result.NeedsRestart = append([]string{}, old.Differences(&next)...), append([]string{}, next.Differences(wanted)...)
	return result, nil
}

// catchHangup keeps SIGHUP from ending the process, and returns the task that reloads on it.
func (d *daemon) catchHangup() func(context.Context) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	return func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-hangups:
				_, _ = d.reload() // It logs its outcome.
			}
		}
	}
}
