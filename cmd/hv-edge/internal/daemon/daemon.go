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

// Status is the whole appliance's.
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
	// A full disk is no reason to leave the host unguarded.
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
	// Root will soon be an ordinary user. Finding out now beats losing a write later.
	return capabilities.Without(func() error {
		if err := unix.Faccessat2(unix.AT_FDCWD, dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS); err != nil {
			return fmt.Errorf("state directory %s: %w: it must belong to the user that runs hv-edge, and be reachable by that user without privilege, even if that is root", dir, err)
		}
		return nil
	})
}

func activeLayers(status control.Status) (active []capabilities.Feature) {
	for _, layer := range status.Layers {
		if layer.Active {
			active = append(active, capabilities.Feature(layer.Name))
		}
	}
	return active
}

func (d *daemon) dropCapabilities() error {
	running := activeLayers(d.edge.Status())
	// XDP may be waiting for an interface to appear.
	if slices.Contains(d.Config.Edge.Layers, kernel.XDP) {
		running = append(running, capabilities.XDP)
	}
	if w := d.Config.Edge.Watch; len(w.Ports) > 0 || w.FollowIpset {
		running = append(running, capabilities.Watch)
	}
	return capabilities.KeepOnly(running...)
}

func (d *daemon) status() Status {
	s := Status{Status: d.edge.Status(), Version: d.Version, PID: os.Getpid(), Profile: d.settings.Load().Profile, Capabilities: capabilities.Held()}
	s.Metrics, s.Notes = d.metrics, append(s.Notes, d.notes...)
	if d.node != nil {
		if s.Node = new(d.node.Status()); s.Node.Store.Problem != "" {
			s.Healthy, s.Problems = false, append(s.Problems, "node: "+s.Node.Store.Problem)
		}
	} else {
		s.Upstream = d.Config.Upstream.URL.String()
	}
	if problem := d.address.problem.Load(); problem != nil {
		s.Healthy, s.Problems = false, append(s.Problems, *problem)
	}
	if len(activeLayers(s.Status)) == 0 && d.hasLeftovers() {
		s.Healthy, s.Problems = false, append(s.Problems, Leftovers)
	}
	if len(s.Watched) > 0 && !slices.Contains(s.Capabilities, "CAP_NET_ADMIN") {
		s.Healthy, s.Problems = false, append(s.Problems, "the watched ports are counted but not guarded: that needs CAP_NET_ADMIN")
	}
	return s
}

func (d *daemon) peers() []node.Peer {
	if d.node == nil {
		return []node.Peer{}
	}
	return d.node.Peers()
}
