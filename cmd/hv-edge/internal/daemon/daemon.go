// Package daemon wires the edge, the node and the control socket together.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/kernel"
	"github.com/hv-edge/hv-edge/node"
)

// The daemon's own routes, beside those of package control.
const (
	RouteStatus = "GET /v1/status"  // Status
	RoutePeers  = "GET /v1/peers"   // []node.Peer
	RouteReload = "POST /v1/reload" // Reloaded
)

// Status describes the edge, the node and the process.
type Status struct {
	control.Status
	Version      string         `json:"version"`
	PID          int            `json:"pid"`
	Profile      string         `json:"profile"`
	Capabilities []string       `json:"capabilities"`
	Metrics      netip.AddrPort `json:"metrics,omitzero"`
	// One of Node and Upstream is set.
	Node     *node.Status `json:"node"`
	Upstream string       `json:"upstream,omitzero"`
}

// Options describe a daemon.
type Options struct {
	// Config is the settings at the start, and Load reads them afresh.
	Config   *config.Config
	Load     func() (*config.Config, error)
	StateDir string
	Version  string
	Logger   *slog.Logger
	// Ready is called once the bans are in force and every socket is bound.
	Ready func(Status)
}

type daemon struct {
	Options
	edge *edge.Edge
	// node is nil with an outside upstream.
	node    *node.Node
	address publicAddress

	metrics netip.AddrPort
	notes   []string

	reloading sync.Mutex
	// settings are those in force.
	settings atomic.Pointer[config.Config]
}

// Run serves until ctx ends. The kernel goes on enforcing afterwards.
func Run(ctx context.Context, o Options) (err error) {
	d := &daemon{Options: o}
	d.settings.Store(o.Config)
	reloadOnHangup := d.catchHangup()
	if err := prepareStateDir(o.StateDir); err != nil {
		return err
	}
	var upstream http.Handler
	if o.Config.Upstream.URL != nil {
		if upstream, err = edge.NewProxy(o.Config.Upstream, o.Logger); err != nil {
			return err
		}
	}

	// The edge opens first, because its store is what locks the state directory.
	edgeConfig := o.Config.Edge
	edgeConfig.StateDir, edgeConfig.Logger, edgeConfig.Proxying = o.StateDir, o.Logger, upstream != nil
	if d.edge, err = edge.Open(edgeConfig); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.edge.Close()) }()
	// The daemon must start even on a full disk.
	if err := d.markKernel(); err != nil {
		o.Logger.Warn("cannot note that the kernel is in use", "error", err)
	}
	if err := d.guessAddress(); err != nil {
		return err
	}
	if upstream == nil {
		if err := d.openNode(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, d.node.Close()) }()
		upstream = d.node
	}
	controlSocket, err := socket.Listen(o.StateDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, socket.Remove(o.StateDir)) }()
	defer controlSocket.Close()
	serveMetrics := d.listenMetrics()
	if err := d.dropCapabilities(); err != nil {
		return err
	}
	o.Ready(d.status())

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { d.edge.Serve(ctx, upstream); return nil })
	if d.node != nil {
		tasks.Go(func() error { return d.runNode(ctx) })
	}
	tasks.Go(func() error { d.followAddress(ctx); return nil })
	tasks.Go(func() error { reloadOnHangup(ctx); return nil })
	tasks.Go(func() error { return d.serveControl(ctx, controlSocket) })
	tasks.Go(func() error { return serveMetrics(ctx) })
	tasks.Go(func() error { return d.notifySystemd(ctx) })
	return tasks.Wait()
}

func (d *daemon) openNode() (err error) {
	c := d.Config.Node
	c.StateDir, c.Version, c.Logger = d.StateDir, "hv-edge "+d.Version, d.Logger
	c.CertificateChain = d.edge.CertificateChain
	c.Address, c.Seeds = d.address.guess, d.Config.Seeds()
	if d.node, err = node.Open(c); err != nil {
		return fmt.Errorf("node: %w", err)
	}
	return nil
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
	if usesKernel(status) || slices.Contains(c.Layers, kernel.XDP) || len(c.Watch.Ports) > 0 || c.Watch.FollowIpset {
		running = append(running, capabilities.Firewall)
	}
	if slices.ContainsFunc(status.Layers, func(l control.Layer) bool { return l.Active && l.Name == string(kernel.Ipset) }) {
		running = append(running, capabilities.Ipset)
	}
	return capabilities.KeepOnly(running...)
}

const statusTimeout = 4 * time.Second

// GetStatus asks the daemon that uses stateDir.
func GetStatus(ctx context.Context, stateDir string) (Status, error) {
	// A daemon that is stopped or stuck still has its connections accepted.
	ctx, cancel := context.WithTimeoutCause(ctx, statusTimeout, fmt.Errorf("it has been silent for %v, so it may be stopped or stuck", statusTimeout))
	defer cancel()
	return socket.Get[Status](ctx, stateDir, RouteStatus, nil)
}

func (d *daemon) status() Status {
	s := Status{Status: d.edge.Status(), Version: d.Version, PID: os.Getpid(), Profile: d.settings.Load().Profile, Capabilities: capabilities.Held()}
	s.Metrics, s.Notes = d.metrics, slices.Concat(s.Notes, d.notes, d.settings.Load().Warnings())
	if d.node != nil {
		s.Node = new(d.node.Status())
		s.Problems = append(s.Problems, nodeProblems(s.Node)...)
	} else {
		s.Upstream = d.Config.Upstream.URL.String()
	}
	if problem := d.address.problem.Load(); problem != nil {
		s.Problems = append(s.Problems, *problem)
	}
	if !usesKernel(s.Status) && d.hasLeftovers() {
		s.Problems = append(s.Problems, Leftovers)
	}
	if len(s.Watched) > 0 && !slices.Contains(s.Capabilities, "CAP_NET_ADMIN") {
		s.Problems = append(s.Problems, "the watched ports are counted but not guarded: that needs CAP_NET_ADMIN")
	}
	s.Healthy = len(s.Problems) == 0
	return s
}

func (d *daemon) peers() []node.Peer {
	if d.node == nil {
		return []node.Peer{}
	}
	return d.node.Peers()
}
