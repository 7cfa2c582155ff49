package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
)

// listenControl carries on with the handover's socket, in which commands may be waiting.
func (d *daemon) listenControl(h *handover) (err error) {
	var l net.Listener
	if h.Estate != nil && socket.MayBeIn(d.StateDir) {
		l, err = listenerAt(h.Control)
	} else {
		l, err = socket.Listen(d.StateDir)
	}
	if err != nil {
		return err
	}
	local := l.(*net.UnixListener)
	d.control = socket.Bound(local)
	d.controlFD, err = hold(local)
	return err
}

func (d *daemon) serveControl(ctx context.Context) error {
	mux := http.NewServeMux()
	d.edge.Mount(mux)
	toWorker := privateProxy(d.edge.DialWorker, func(*httputil.ProxyRequest) {})
	toWorker.ModifyResponse = func(answer *http.Response) error {
		// The caller would repeat its request, with its own rights, on a route of the worker's choice.
		if answer.StatusCode/100 == 3 {
			return errors.New("it sent a redirect")
		}
		return nil
	}
	for _, route := range []string{RoutePeers, RoutePosts, RouteTakedowns, RouteTakeDown, RouteDrained, RouteDrain, RouteImport, RouteAdopt, RouteLocate} {
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			liftDeadlines(w)
			toWorker.ServeHTTP(w, r)
		})
	}
	mux.HandleFunc(RouteBackup, d.serveBackup)
	mux.HandleFunc(RouteRestart, d.serveRestart)
	mux.Handle(RouteRestarted, jsonHandler(d.restarted.Load))
	mux.Handle(RouteStatus, jsonHandler(d.status))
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
	return serve(ctx, d.control, server, d.log)
}

// serve runs one of the daemon's own servers until ctx ends. It then answers the callers that it has accepted.
func serve(ctx context.Context, l net.Listener, server *http.Server, log *slog.Logger) error {
	const timeout, beforeCancel = 10 * time.Second, 250 * time.Millisecond
	server.ReadTimeout, server.WriteTimeout = timeout, 2*time.Minute
	server.ErrorLog = slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	var callers atomic.Int64
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		callers.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1, http.StateHijacked: -1}[state])
	}
	requests, cancelRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelRequests()
	server.BaseContext = func(net.Listener) context.Context { return requests }
	defer context.AfterFunc(ctx, func() { l.Close() })()
	if err := server.Serve(l); ctx.Err() == nil {
		return err
	}
	// Shutdown drops a request that has yet to be read.
	for deadline := time.Now().Add(beforeCancel); callers.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	cancelRequests()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	_ = server.Shutdown(grace) // Close ends the rest.
	return server.Close()
}

func jsonHandler[T any](get func() T) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(get()) // It fails only if the caller has gone.
	})
}
