package edge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/supervisor"
	"github.com/hv-edge/hv-edge/edge/internal/worker"
)

// Workers describes the processes that face the network for an edge from [OpenEnforcer].
type Workers struct {
	// Launch starts a process that calls [OpenWorker] on the descriptor, and closes it here.
	Launch func(link int) (*os.Process, error)
	// Stale is asked each second. If it is true, a fresh worker takes over.
	Stale func() bool
	// TrustLengths lets a verdict say how long its ban lasts. Without it, a worker has no say in that.
	TrustLengths bool
	// Status answers [Worker.Status].
	Status func() []byte

	// Estate is what [Edge.Leave] returned, in the program that this one has replaced. Its descriptors remain the caller's to close.
	Estate []byte
	// Drain is how long a worker may take to finish. With Resume, the estate's goes on serving instead.
	Drain  time.Duration
	Resume bool
}

// OpenEnforcer is [Open] for an edge that reads nothing from the network itself, and
// keeps a worker running for that. Call [Edge.StartWorker] next.
func OpenEnforcer(config Config, w Workers) (*Edge, error) {
	estate := &supervisor.Estate{Drain: w.Drain, Resume: w.Resume}
	if w.Estate != nil {
		if err := json.Unmarshal(w.Estate, estate); err != nil {
			return nil, fmt.Errorf("what the last program left: %w", err)
		}
	}
	return open(config, supervisor.Config{Launch: w.Launch, Stale: w.Stale, TrustLengths: w.TrustLengths, Status: w.Status}, estate)
}

// StartWorker returns once the first worker serves. Until it has succeeded, Close leaves the estate's workers running.
func (e *Edge) StartWorker(ctx context.Context) error {
	err := e.supervisor.Start(ctx)
	e.hasWorker = err == nil
	return err
}

// Leave is Close for a program that is about to exec another. The workers carry
// on, and the descriptors must stay open for [OpenEnforcer] to find in the estate.
func (e *Edge) Leave() (estate []byte, descriptors []int, err error) {
	left, descriptors := e.supervisor.Leave()
	e.admin.CloseRecords()
	estate, err = json.Marshal(left)
	return estate, descriptors, errors.Join(err, e.enforcer.Close())
}

// DialWorker connects to the [Worker.Accept] of the worker that serves, and waits for one if need be.
func (e *Edge) DialWorker(ctx context.Context) (net.Conn, error) { return e.supervisor.Dial(ctx) }

// Worker is the side of an edge that faces the network. It needs no privilege, and no file but those in the state directory's acme.
type Worker struct{ inner *worker.Worker }

// OpenWorker returns once it is this worker's turn, which is after the one before it has retired.
func OpenWorker(link int, log *slog.Logger) (*Worker, error) {
	w, err := worker.Open(link, log)
	if err != nil {
		return nil, err
	}
	return &Worker{w}, nil
}

// Serve is [Edge.Serve]. It calls retire when the next worker is to take over, and returns when its last connection has ended.
func (w *Worker) Serve(ctx context.Context, handler http.Handler, retire func()) {
	w.inner.OnRetire = retire
	w.inner.Serve(ctx, handler)
}

// Close ends the worker. If it never served, cause is what the enforcer reports.
func (w *Worker) Close(cause error) { w.inner.Close(cause) }

// Addrs is [Edge.Addrs].
func (w *Worker) Addrs() []netip.AddrPort { return slices.Clone(w.inner.Addrs) }

// SetPublicAddress is [Edge.SetPublicAddress].
func (w *Worker) SetPublicAddress(addr netip.Addr) { w.inner.Certificates.SetPublicAddress(addr) }

// CertificateChain is [Edge.CertificateChain].
func (w *Worker) CertificateChain() [][]byte { return w.inner.Certificates.Current().Certificate }

// Accept returns the next connection from [Edge.DialWorker] or [Worker.DialSuccessor].
func (w *Worker) Accept() (net.Conn, error) { return w.inner.Accept() }

// DialSuccessor is [Edge.DialWorker] for a worker that has retired.
func (w *Worker) DialSuccessor(ctx context.Context) (net.Conn, error) {
	return w.inner.DialSuccessor(ctx)
}

// Status returns what [Workers.Status] does.
func (w *Worker) Status(ctx context.Context) ([]byte, error) { return w.inner.Status(ctx) }
