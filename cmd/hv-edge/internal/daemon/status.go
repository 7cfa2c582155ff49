package daemon

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/capabilities"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/node"
)

const statusTimeout = 4 * time.Second

// Status describes the edge, the node and the process.
type Status struct {
	control.Status
	Version      string         `json:"version"`
	PID          int            `json:"pid"`
	Profile      string         `json:"profile"`
	Capabilities []string       `json:"capabilities"`
	Metrics      netip.AddrPort `json:"metrics,omitzero"`
	// Unconfined names the parts of the worker's sandbox that the kernel lacks.
	Unconfined []string `json:"unconfined"`
	// At most one of Node and Upstream is set.
	Node     *node.Status `json:"node"`
	Upstream string       `json:"upstream,omitzero"`
}

// GetStatus asks the daemon that uses stateDir.
func GetStatus(ctx context.Context, stateDir string) (Status, error) {
	// A daemon that is stopped or stuck still has its connections accepted.
	ctx, cancel := context.WithTimeoutCause(ctx, statusTimeout, fmt.Errorf("it has been silent for %v, so it may be stopped or stuck", statusTimeout))
	defer cancel()
	return socket.Get[Status](ctx, stateDir, RouteStatus, nil)
}

func (d *daemon) status() Status {
	s := Status{Status: d.edge.Status(), Version: d.Version, PID: os.Getpid(), Profile: d.settings.Load().Profile, Capabilities: capabilities.Held()}
	s.Metrics, s.Notes = d.metrics, append(s.Notes, slices.Concat(d.notes, d.settings.Load().Warnings())...)
	if d.Config.Upstream.URL != nil {
		s.Upstream = d.Config.Upstream.URL.String()
	}
	if s.Worker.PID != 0 {
		if heard, err := askWorker[workerStatus](d, routeWorkerStatus, nil, statusTimeout/3); err == nil {
			d.lastHeard.Store(&heard)
		} else {
			s.Notes = append(s.Notes, "the worker is slow to answer, so some figures are old")
		}
	}
	heard := d.lastHeard.Load()
	if s.Node = heard.Node; s.Node != nil {
		s.Problems = append(s.Problems, nodeProblems(s.Node)...)
	}
	if heard.AddressProblem != "" {
		s.Problems = append(s.Problems, heard.AddressProblem)
	}
	s.Unconfined = append([]string{}, heard.Missing...)
	for _, part := range s.Unconfined {
		s.Notes = append(s.Notes, "the worker runs without "+part)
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
