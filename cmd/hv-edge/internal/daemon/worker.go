package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/kernel"
	"github.com/hv-edge/hv-edge/node"
)

// A worker reads its assignment from standard input, and finds these open.
const linkFD, metricsFD = 3, 4

type assignment struct {
	// Source is the settings at the start, and Reloaded the latest.
	Source, Reloaded config.Source
	StateDir         string
	Metrics          bool
}

// worker is the process that faces the network.
type worker struct {
	assignment
	config *config.Config
	log    *slog.Logger
	edge   *edge.Worker
	// node is nil with an outside upstream.
	node    *node.Node
	address publicAddress
	// missing are the parts of the sandbox that the kernel lacks.
	missing []string
}

// RunWorker confines this process, and serves for the daemon that started it.
func RunWorker(ctx context.Context, version string, logs io.Writer) (err error) {
	w := new(worker)
	if json.NewDecoder(os.Stdin).Decode(&w.assignment) != nil {
		return errors.New(`only "hv-edge run" can start a worker`)
	}
	if w.config, err = w.Source.Load(); err != nil {
		return err
	}
	reloaded, err := w.Reloaded.Load()
	if err != nil {
		return err
	}
	w.config, w.log = withReloadable(w.config, reloaded), newLogger(logs, w.config)
	upstream, err := newUpstream(w.config, w.log)
	if err != nil {
		return err
	}
	host, err := kernel.HostAddresses()
	if err != nil {
		return err
	}
	if err := w.confine(); err != nil {
		return err
	}
	if w.edge, err = edge.OpenWorker(linkFD, w.log); err != nil {
		// The enforcer has given up, and says why.
		return nil
	}
	if w.guessAddress(host); w.config.RunsNode() {
		if err := w.openNode(version); err != nil {
			w.edge.Close(err)
			return nil
		}
	}
	defer w.edge.Close(nil)
	return w.serve(ctx, upstream)
}

// newUpstream returns a handler that is never called if there is a node, or no listener.
func newUpstream(c *config.Config, log *slog.Logger) (http.Handler, error) {
	if c.Upstream.URL == nil {
		return http.NotFoundHandler(), nil
	}
	return edge.NewProxy(c.Upstream, log)
}

func (w *worker) confine() (err error) {
	nameProcess("hv-edge-worker")
	limitHeapRoom()
	signal.Ignore(syscall.SIGHUP)
	// These would load files later.
	net.DefaultResolver.PreferGo = true
	_ = time.Local.String()
	w.missing, err = capabilities.Confine(workerSandbox(w.StateDir, w.config))
	return err
}

func (w *worker) openNode(version string) (err error) {
	c := w.config.Node
	c.StateDir, c.Version, c.Logger = w.StateDir, "hv-edge "+version, w.log
	c.CertificateChain, c.Address, c.Seeds = w.edge.CertificateChain, w.address.guess, w.config.Seeds()
	if w.node, err = node.Open(c); err != nil {
		return fmt.Errorf("node: %w", err)
	}
	return nil
}

func (w *worker) serve(ctx context.Context, upstream http.Handler) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// What runs on duty stops when the next worker takes over.
	duty, endDuty := context.WithCancel(context.WithoutCancel(ctx))
	var onDuty sync.WaitGroup
	var failure error
	onDuty.Go(func() { w.followAddress(duty) })
	if w.Metrics {
		onDuty.Go(func() { w.serveMetrics(duty) })
	}
	relay := w.newRelay()
	if w.node != nil {
		upstream = relay
		onDuty.Go(func() {
			if failure = w.runNode(duty); failure != nil {
				stop()
			}
		})
	}
	retire := sync.OnceFunc(func() {
		relay.begin()
		endDuty()
		if onDuty.Wait(); w.node != nil {
			failure = errors.Join(failure, w.node.Close())
		}
	})
	go w.servePrivately(relay)
	w.edge.Serve(ctx, upstream, retire)
	retire()
	return failure
}
