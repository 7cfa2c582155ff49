package daemon

import (
	"context"
	"net"
	"net/http"
	"net/netip"

	"golang.org/x/net/netutil"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/metrics"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/node"
)

const mostScrapers = 16

// listenMetrics returns the task that serves them. A port that is taken is no reason to leave the host unguarded.
func (d *daemon) listenMetrics() func(context.Context) error {
	off := func(context.Context) error { return nil }
	if !d.Config.Metrics.IsValid() {
		return off
	}
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(d.Config.Metrics))
	if err != nil {
		d.notes = append(d.notes, "metrics are off: "+err.Error())
		return off
	}
	d.metrics = netip.AddrPortFrom(d.Config.Metrics.Addr(), l.Addr().(*net.TCPAddr).AddrPort().Port())
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics.Handler(d.Version, func() (control.Status, *node.Status) {
		s := d.status()
		return s.Status, s.Node
	}))
	return func(ctx context.Context) error {
		return d.serve(ctx, netutil.LimitListener(l, mostScrapers), &http.Server{Handler: mux})
	}
}
