package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

const maxScrapers, scrapesAtOnce = 16, 4

// listenMetrics binds the port for the workers to serve. If it is taken, the daemon runs without metrics.
func (d *daemon) listenMetrics(h *handover) {
	asked := d.Config.Metrics
	if !asked.IsValid() {
		return
	}
	var l net.Listener
	var err error
	if h.MetricsAsked == asked {
		l, err = listenerAt(h.Metrics)
	} else {
		l, err = listenWhenFree(asked)
	}
	if err == nil {
		defer l.Close()
		d.metricsFD, err = hold(l.(*net.TCPListener))
	}
	if err != nil {
		d.notes = append(d.notes, "metrics are off: "+err.Error())
		return
	}
	d.metrics = netip.AddrPortFrom(asked.Addr(), l.Addr().(*net.TCPAddr).AddrPort().Port())
}

// listenWhenFree waits for the worker of a daemon that was killed, which holds the port a moment longer.
func listenWhenFree(addr netip.AddrPort) (net.Listener, error) {
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
		if !errors.Is(err, unix.EADDRINUSE) || time.Now().After(deadline) {
			return l, err
		}
	}
}

func (d *daemon) statusForMetrics() []byte {
	if !d.opened.Load() {
		return nil
	}
	text, _ := json.Marshal(d.status()) // The worker reports what it cannot read.
	return text
}

func (w *worker) serveMetrics(ctx context.Context) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux, scrapes := http.NewServeMux(), semaphore.NewWeighted(scrapesAtOnce)
	mux.HandleFunc("GET /metrics", func(out http.ResponseWriter, r *http.Request) {
		// The enforcer answers only a few calls at once, and the worker needs the others.
		if !scrapes.TryAcquire(1) {
			http.Error(out, "too many scrapes at once", http.StatusServiceUnavailable)
			return
		}
		defer scrapes.Release(1)
		var status Status
		if text, err := w.edge.Status(r.Context()); err != nil || json.Unmarshal(text, &status) != nil {
			http.Error(out, "the daemon is starting", http.StatusServiceUnavailable)
			return
		}
		own := prometheus.NewRegistry()
		own.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { emitter(out).status(status) }))
		promhttp.HandlerFor(prometheus.Gatherers{registry, own}, promhttp.HandlerOpts{}).ServeHTTP(out, r)
	})
	l, err := listenerAt(metricsFD)
	if unix.Close(metricsFD); err == nil {
		err = serve(ctx, netutil.LimitListener(l, maxScrapers), &http.Server{Handler: mux}, w.log)
	}
	if err != nil {
		w.log.Error("metrics are off", "error", err)
	}
}
