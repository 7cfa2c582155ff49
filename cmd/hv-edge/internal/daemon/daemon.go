// Package daemon wires the edge, the node and the control socket together.
package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/node"
)

// RouteStatus answers with a Status.
const RouteStatus = "GET /v1/status"

// Status is the whole appliance's.
type Status struct {
	control.Status
	Version      string      `json:"version"`
	PID          int         `json:"pid"`
	Profile      string      `json:"profile"`
	Capabilities []string    `json:"capabilities"`
	Node         node.Status `json:"node"`
}

// Options describe a daemon.
type Options struct {
	Config   *config.Config
	StateDir string
	Version  string
	Logger   *slog.Logger
	// Ready is called once the bans are in force and every socket is bound.
	Ready func(Status)
}

type daemon struct {
	Options
	edge *edge.Edge
	node *node.Node
}

// Run serves until ctx ends. The kernel goes on enforcing afterwards.
func Run(ctx context.Context, o Options) (err error) {
	d := &daemon{Options: o}
	if err := capabilities.Raise(); err != nil {
		return err
	}
	if err := os.MkdirAll(o.StateDir, 0o700); err != nil {
		return fmt.Errorf("state directory: %w", err)
	}

	// The edge opens first, because its store is what locks the state directory.
	edgeConfig := o.Config.Edge
	edgeConfig.StateDir, edgeConfig.Logger = o.StateDir, o.Logger
	if d.edge, err = edge.Open(edgeConfig); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.edge.Close()) }()
	if err := d.openNode(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.node.Close()) }()
	controlSocket, err := socket.Listen(o.StateDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, socket.Remove(o.StateDir)) }()
	defer controlSocket.Close()
	if err := d.dropCapabilities(); err != nil {
		return err
	}
	o.Ready(d.status())

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { d.edge.Serve(ctx, d.node); return nil })
	tasks.Go(func() error { return d.node.Run(ctx) })
	tasks.Go(func() error { return d.serveControl(ctx, controlSocket) })
	return tasks.Wait()
}

func (d *daemon) openNode() (err error) {
	c := d.Config.Node
	c.StateDir, c.Version, c.Logger = d.StateDir, "hv-edge "+d.Version, d.Logger
	if !c.Address.IsValid() {
		if c.Address, err = guessAddress(d.edge.Addrs()); err != nil {
			return err
		}
	}
	if d.node, err = node.Open(c); err != nil {
		return fmt.Errorf("node: %w", err)
	}
	return nil
}

func (d *daemon) dropCapabilities() error {
	var running []capabilities.Feature
	for _, layer := range d.edge.Status().Layers {
		if layer.Active {
			running = append(running, capabilities.Feature(layer.Name))
		}
	}
	if err := capabilities.KeepOnly(running...); err != nil {
		return err
	}
	// Root without CAP_DAC_OVERRIDE is an ordinary user. Finding that out now beats losing a write later.
	probe, err := os.CreateTemp(d.StateDir, ".probe")
	if err != nil {
		return fmt.Errorf("the state directory must belong to the user that runs hv-edge, even if that is root: %w", err)
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func (d *daemon) status() Status {
	return Status{
		Status: d.edge.Status(), Version: d.Version, PID: os.Getpid(), Profile: d.Config.Profile,
		Capabilities: capabilities.Held(), Node: d.node.Status(),
	}
}

func (d *daemon) serveControl(ctx context.Context, l net.Listener) error {
	const patience = 10 * time.Second
	mux := http.NewServeMux()
	d.edge.Mount(mux)
	mux.HandleFunc(RouteStatus, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(d.status()) // It fails only if the caller has gone.
	})
	server := &http.Server{Handler: mux, ReadTimeout: patience, ErrorLog: slog.NewLogLogger(d.Logger.Handler(), slog.LevelWarn)}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	select {
	case err := <-failed:
		return fmt.Errorf("control socket: %w", err)
	case <-ctx.Done():
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		return server.Shutdown(grace)
	}
}
