package daemon

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"sync/atomic"
	"time"
)

const (
	// relayHost marks a visitor's request on a worker's private connection, and clientHeader names the visitor.
	relayHost, clientHeader = "relay", "Hv-Client"
	// The next worker waits for the node's store, and new connections wait for that worker.
	nodeGrace = time.Second
)

// relay is the node's handler. Only one process can open the node's store, so
// a worker that has retired passes its remaining requests to the next.
type relay struct {
	node, successor http.Handler
	begun           atomic.Bool
	// serving counts the requests that our own node has.
	serving atomic.Int64
}

func (w *worker) newRelay() *relay {
	return &relay{node: w.node, successor: privateProxy(w.edge.DialSuccessor, func(r *httputil.ProxyRequest) {
		r.Out.Host = relayHost
		r.Out.Header.Set(clientHeader, r.In.RemoteAddr)
	})}
}

func (r *relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if r.serving.Add(1); r.begun.Load() {
		r.serving.Add(-1)
		r.successor.ServeHTTP(w, request)
		return
	}
	defer r.serving.Add(-1)
	r.node.ServeHTTP(w, request)
}

// begin returns when the node is free, or has had its time.
func (r *relay) begin() {
	r.begun.Store(true)
	for deadline := time.Now().Add(nodeGrace); r.serving.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

type dialFunc func(context.Context) (net.Conn, error)

func privateTransport(dial dialFunc) *http.Transport {
	return &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			return dial(ctx)
		},
	}
}

// privateProxy passes requests to a worker.
func privateProxy(dial dialFunc, rewrite func(*httputil.ProxyRequest)) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: privateTransport(dial),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = "http", workerHost, workerHost
			rewrite(r)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "the worker did not answer: "+err.Error(), http.StatusServiceUnavailable)
		},
	}
}
