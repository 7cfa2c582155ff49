package daemon

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/backup"
	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/node"
)

// What the enforcer asks of its worker over a private connection, beside the node's routes.
const (
	workerHost        = "worker"
	routeWorkerStatus = "GET /status"   // workerStatus
	routeQuota        = "POST /quota"   // bytes; node.Evicted
	routeSnapshot     = "GET /snapshot" // the node's store

	mostAnswerBytes = 64 << 10
)

type workerStatus struct {
	Node           *node.Status
	StorePath      string
	AddressProblem string
	Missing        []string
}

type privateListener struct{ *edge.Worker }

func (privateListener) Close() error   { return nil }
func (privateListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix"} }

// servePrivately returns when the worker ends.
func (w *worker) servePrivately(visitors http.Handler) {
	mux := http.NewServeMux()
	w.mountNode(mux)
	mux.Handle(routeWorkerStatus, jsonHandler(w.status))
	mux.Handle(routeQuota, nodeRoute(w.node, func(_ context.Context, quota int64) (node.Evicted, error) { return w.node.SetQuota(quota) }))
	mux.HandleFunc(routeSnapshot, w.serveSnapshot)
	_ = http.Serve(privateListener{w.edge}, http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) { //nolint:gosec // Only our own processes connect.
		if r.Host == relayHost && w.node != nil {
			r.RemoteAddr = r.Header.Get(clientHeader)
			visitors.ServeHTTP(out, r)
		} else {
			mux.ServeHTTP(out, r)
		}
	}))
}

func (w *worker) status() workerStatus {
	s := workerStatus{Missing: w.missing}
	if problem := w.address.problem.Load(); problem != nil {
		s.AddressProblem = *problem
	}
	if w.node != nil {
		s.Node, s.StorePath = new(w.node.Status()), w.node.StorePath()
	}
	return s
}

func (w *worker) serveSnapshot(out http.ResponseWriter, _ *http.Request) {
	begun := false
	err := w.node.Snapshot(func(size int64, content io.WriterTo) error {
		out.Header().Set("Content-Length", strconv.FormatInt(size, 10))
		begun = true
		_, err := content.WriteTo(out)
		return err
	})
	// Later, the short body tells.
	if err != nil && !begun {
		http.Error(out, err.Error(), http.StatusInternalServerError)
	}
}

func (d *daemon) callWorker(ctx context.Context, route string, body []byte) (*http.Response, error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, "http://"+workerHost+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := privateTransport(d.edge.DialWorker).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("the worker did not answer: %w", err)
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		cause, _ := io.ReadAll(io.LimitReader(response.Body, mostAnswerBytes)) // Part of it will do.
		return nil, errors.New(strings.TrimSpace(string(cause)))
	}
	return response, nil
}

func askWorker[Out any](d *daemon, route string, body []byte, timeout time.Duration) (out Out, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	response, err := d.callWorker(ctx, route, body)
	if err != nil {
		return out, err
	}
	defer response.Body.Close()
	return out, json.NewDecoder(io.LimitReader(response.Body, mostAnswerBytes)).Decode(&out)
}

func (d *daemon) serveBackup(w http.ResponseWriter, r *http.Request) {
	liftDeadlines(w)
	live := map[string]backup.Snapshot{}
	// A worker must not be able to put its own ban store, or list, in the archive.
	if store := d.lastHeard.Load().StorePath; d.Config.RunsNode() && filepath.Dir(store) == filepath.Join(d.StateDir, string(d.Config.Node.Network)) {
		live[store] = func(use func(int64, io.WriterTo) error) error {
			response, err := d.callWorker(r.Context(), routeSnapshot, nil)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			return use(response.ContentLength, bufio.NewReader(response.Body))
		}
	}
	// The archive itself says why it is not whole.
	if err := backup.Write(w, d.StateDir, live); err != nil {
		d.log.Error("backup failed", "error", err)
	}
}
