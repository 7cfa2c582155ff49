// Package daemon is hv-edge's two processes: the enforcer with the control socket, and the worker with the node.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/edge"
)

// The daemon's own routes, beside those of package control.
const (
	RouteStatus = "GET /v1/status"  // Status
	RoutePeers  = "GET /v1/peers"   // []node.Peer
	RouteReload = "POST /v1/reload" // Reloaded
)

// Options describe a daemon.
type Options struct {
	// Load reads the settings afresh.
	Load     func() (*config.Config, error)
	StateDir string
	Version  string
	Logs     io.Writer
	// Ready is called once the bans are in force and a worker serves, but not again after a restart.
	Ready func(Status)
}

// daemon is the enforcer's process.
type daemon struct {
	Options
	// Config is the settings at the start.
	Config *config.Config
	log    *slog.Logger
	edge   *edge.Edge
	first  firstThread
	grants grants
	// lastHeard is the worker's part of the latest status.
	lastHeard atomic.Pointer[workerStatus]

	control              net.Listener
	controlFD, metricsFD int
	metrics              netip.AddrPort
	notes                []string

	// opened is set once the fields above are.
	opened atomic.Bool

	reloading sync.Mutex
	// settings are those in force.
	settings atomic.Pointer[config.Config]

	// binary is what a restart runs. leave ends serving, for that.
	binary     string
	leave      context.CancelCauseFunc
	restarting atomic.Bool
	restarted  atomic.Pointer[Restarted]
}

// Run serves until ctx ends. The kernel goes on enforcing afterwards. Call it from the main goroutine.
func Run(ctx context.Context, o Options) error {
	d := &daemon{Options: o, first: make(firstThread)}
	return d.first.lend(func() error { return d.run(ctx) })
}

func (d *daemon) run(ctx context.Context) error {
	reloadOnHangup := d.catchHangup()
	h, failure, err := takeHandover()
	if err != nil {
		return err
	}
	if err := d.open(ctx, cmp.Or(h, new(handover)), failure); err != nil {
		if h != nil && failure == "" && ctx.Err() == nil {
			return d.goBack(h, err)
		}
		return err
	}
	if status := d.status(); h == nil {
		d.Ready(status)
	} else {
		d.concludeRestart(h, failure)
	}

	serving, leave := context.WithCancelCause(ctx)
	d.leave = leave
	err = d.serveAll(serving, reloadOnHangup)
	if wanted, ok := errors.AsType[restartWanted](context.Cause(serving)); ok && ctx.Err() == nil {
		return d.handOver(wanted.drain)
	}
	d.notify(systemd.SdNotifyStopping)
	return errors.Join(err, d.close())
}

func (d *daemon) serveAll(ctx context.Context, reloadOnHangup func(context.Context)) error {
	// The edge runs on until the last command has been answered.
	edgeCtx, stopEdge := context.WithCancel(context.WithoutCancel(ctx))
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { d.edge.Serve(edgeCtx, nil); return nil })
	tasks.Go(func() error { defer stopEdge(); return d.serveControl(ctx) })
	tasks.Go(func() error { reloadOnHangup(ctx); return nil })
	tasks.Go(func() error { return d.notifySystemd(ctx) })
	return tasks.Wait()
}

func (d *daemon) close() error {
	unix.Close(d.controlFD)
	return errors.Join(socket.Remove(d.StateDir), d.edge.Close())
}
