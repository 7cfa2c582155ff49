package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel"
)

// open starts from the handover, which is empty at a first start. With a failure, it goes back to the handover's settings.
func (d *daemon) open(ctx context.Context, h *handover, failure string) (err error) {
	if h.Estate != nil {
		defer func() {
			// The old program can still serve.
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the new version crashed: %v", cause)
			}
		}()
	}
	if err := d.loadSettings(h, failure != ""); err != nil {
		return err
	}
	d.lastHeard.Store(new(workerStatus))
	d.restarted.Store(new(Restarted))
	if d.binary = h.Binary; d.binary == "" {
		d.binary = ownPath()
	}
	if err := prepareStateDir(d.StateDir); err != nil {
		return err
	}
	// A worker would fail on this too, but could not say why as well.
	if _, err := newUpstream(d.Config, d.log); err != nil {
		return err
	}
	d.listenMetrics(h)

	// The edge comes before the control socket, because its store is what locks the state directory.
	c := d.settings.Load().Edge
	c.StateDir, c.Logger, c.Proxying = d.StateDir, d.log, d.Config.Upstream.URL != nil
	if d.edge, err = edge.OpenEnforcer(c, edge.Workers{
		Launch: d.launch, Stale: func() bool { return d.grants.stale(d.settings.Load()) }, Status: d.statusForMetrics, TrustLengths: d.Config.Upstream.TrustVerdicts,
		Estate: h.Estate, Drain: cmp.Or(h.Drain, DefaultDrain), Resume: failure != "",
	}); err != nil {
		return err
	}
	// The daemon must start even on a full disk.
	if err := d.markKernel(); err != nil {
		d.log.Warn("cannot note that the kernel is in use", "error", err)
	}
	if err = d.dropCapabilities(); err == nil {
		err = d.edge.StartWorker(ctx)
	}
	if err == nil {
		err = d.listenControl(h)
	}
	if err != nil {
		return errors.Join(err, d.edge.Close())
	}
	d.opened.Store(true)
	return nil
}

func (d *daemon) loadSettings(h *handover, goingBack bool) (err error) {
	load := d.Load
	if goingBack {
		load = h.Started.Load
	}
	if d.Config, err = load(); err != nil {
		return err
	}
	d.log = newLogger(d.Logs, d.Config)
	if d.settings.Store(d.Config); !goingBack {
		return nil
	}
	wanted, err := h.Reloaded.Load()
	if err == nil {
		d.settings.Store(withReloadable(d.Config, wanted))
	}
	return err
}

func newLogger(to io.Writer, c *config.Config) *slog.Logger {
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(to, nil))
	}
	return slog.New(slog.NewTextHandler(to, nil))
}

// ownPath keeps a symbolic link, which an upgrade may point elsewhere.
func ownPath() string {
	named, _ := exec.LookPath(os.Args[0]) // Whoever starts a program can give it any name.
	found, _ := os.Stat(named)
	if running, _ := os.Stat("/proc/self/exe"); os.SameFile(found, running) {
		return named
	}
	resolved, _ := os.Executable() // A restart then says that it cannot run "".
	return resolved
}

func prepareStateDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("state directory: %w", err)
	}
	// Root drops its capabilities after start-up, so check now that later writes will work without them.
	return capabilities.Without(func() error {
		if err := unix.Faccessat2(unix.AT_FDCWD, dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS); err != nil {
			return fmt.Errorf("state directory %s: %w: it must belong to the user that runs hv-edge, and be reachable by that user without privilege, even if that is root", dir, err)
		}
		return nil
	})
}

func usesKernel(s control.Status) bool {
	return slices.ContainsFunc(s.Layers, func(l control.Layer) bool { return l.Active })
}

func (d *daemon) dropCapabilities() error {
	var running []capabilities.Feature
	status, c := d.edge.Status(), d.Config.Edge
	// XDP may be waiting for an interface to appear.
	if usesKernel(status) || slices.Contains(c.Layers, kernel.XDP) || len(status.Watched) > 0 || c.Watch.FollowIpset {
		running = append(running, capabilities.Firewall)
	}
	if slices.ContainsFunc(status.Layers, func(l control.Layer) bool { return l.Active && l.Name == string(kernel.Ipset) }) {
		running = append(running, capabilities.Ipset)
	}
	if slices.ContainsFunc(status.Services, func(s control.Service) bool { return s.Log != "" }) {
		running = append(running, capabilities.Logs)
	}
	return capabilities.KeepForRestart(running...)
}
