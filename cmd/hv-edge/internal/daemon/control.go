package daemon

import (
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
)

func (d *daemon) serveControl(ctx context.Context, l net.Listener) error {
	mux := http.NewServeMux()
	d.edge.Mount(mux)
	d.mountNode(mux)
	mux.Handle(RouteStatus, jsonHandler(d.status))
	mux.Handle(RoutePeers, jsonHandler(d.peers))
	mux.HandleFunc(RouteReload, func(w http.ResponseWriter, r *http.Request) {
		result, err := d.reload()
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		jsonHandler(func() Reloaded { return result }).ServeHTTP(w, r)
	})
	server := &http.Server{Handler: mux}
	socket.Protect(server)
	return d.serve(ctx, l, server)
}

// serve runs one of the daemon's own servers until ctx ends.
func (d *daemon) serve(ctx context.Context, l net.Listener, server *http.Server) error {
	const timeout = 10 * time.Second
	server.ReadTimeout, server.WriteTimeout = timeout, 2*time.Minute
	server.ErrorLog = slog.NewLogLogger(d.Logger.Handler(), slog.LevelWarn)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		return server.Shutdown(grace)
	}
}

func jsonHandler[T any](get func() T) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(get()) // It fails only if the caller has gone.
	})
}
