package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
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
			d.log.Error("reload failed", "error", err)
		} else {
			d.log.Info("reloaded", "applied", result.Applied, "needs_restart", result.NeedsRestart)
		}
	}()
	wanted, err := d.Load()
	if err != nil {
		return result, fmt.Errorf("%w\nthe old settings stay in force", err)
	}
	old := d.settings.Load()
	next := withReloadable(old, wanted)
	if err = d.edge.Reload(next.Edge); err == nil || errors.Is(err, edge.ErrNotInKernel) {
		d.settings.Store(next)
		if next.RunsNode() && next.Node.QuotaBytes != old.Node.QuotaBytes {
			var failure error
			result.Evicted, failure = askWorker[node.Evicted](d, routeQuota, fmt.Append(nil, next.Node.QuotaBytes), time.Hour)
			err = errors.Join(err, failure)
		}
	}
	if err != nil {
		return result, err
	}
	result.Applied, result.NeedsRestart = append([]string{}, old.Differences(next)...), append([]string{}, next.Differences(wanted)...)
	return result, nil
}

// withReloadable returns old, but for the settings that can change while the daemon runs.
func withReloadable(old, wanted *config.Config) *config.Config {
	next := *old
	from, to := &wanted.Edge, &next.Edge
	next.Profile, to.Limits, to.Networks, to.Host, to.TLS = wanted.Profile, from.Limits, from.Networks, from.Host, from.TLS
	to.Lists, to.Share.Caps, to.History = from.Lists, from.Share.Caps, from.History
	to.Sites, to.Rules, to.BanProbes, to.AccessLog = from.Sites, from.Rules, from.BanProbes, from.AccessLog
	next.Source, next.Node.QuotaBytes = wanted.Source, wanted.Node.QuotaBytes
	next.TakeServiceLimits(wanted)
	to.Host.KeepFixed(&old.Edge.Host)
	return &next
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
