package daemon

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/edge"
)

// A restart is begun by one route. The other says how the latest went, and is answered by whichever program then runs.
const (
	RouteRestart   = "POST /v1/restart" // RestartRequest; Restarted
	RouteRestarted = "GET /v1/restart"  // Restarted
)

// DefaultDrain is how long the old worker's connections may take to finish.
const DefaultDrain = 15 * time.Minute

// TrialFlag makes "run" call [Trial].
const TrialFlag = "trial"

const trialTimeout = 2 * time.Minute

// RestartRequest asks for the binary on disk to take over.
type RestartRequest struct {
	// Drain is DefaultDrain if zero.
	Drain time.Duration `json:"drain_ns"`
}

// Restarted is the state of a restart.
type Restarted struct {
	ID   string `json:"id"`
	Done bool   `json:"done"`
	// Failure says why the old version still runs.
	Failure string `json:"failure,omitzero"`
	// From and To are versions.
	From string `json:"from"`
	To   string `json:"to"`
}

// ErrNoRestart means that the daemon is of a release that cannot restart in place.
var ErrNoRestart = errors.New("the running hv-edge is too old to restart in place: stop it and start it again, as \"systemctl restart hv-edge\" does")

// Restart has the daemon that uses stateDir restart, and waits for the outcome.
func Restart(ctx context.Context, stateDir string, request RestartRequest) (Restarted, error) {
	begun, err := socket.Await[Restarted](ctx, stateDir, RouteRestart, request)
	if err != nil && strings.HasPrefix(err.Error(), "404 ") {
		return begun, ErrNoRestart
	}
	var state Restarted
	for ; err == nil; time.Sleep(10 * time.Millisecond) {
		switch state, err = socket.Await[Restarted](ctx, stateDir, RouteRestarted, nil); {
		case err != nil:
		case state.ID == "":
			return state, errors.New("the daemon failed during the restart, and has been started afresh: see its log")
		case state.ID != begun.ID:
			return state, errors.New("another restart has begun since, so the outcome of this one is only in the log")
		case state.Failure != "":
			return state, errors.New(state.Failure)
		case state.Done:
			return state, nil
		}
	}
	return begun, err
}

func stillServing(cause error) string {
	return cause.Error() + "\nthe old version and settings keep serving"
}

// Trial is the part of a start that can be tried beside the running daemon. It answers with the handovers that it can take.
func Trial(load func() (*config.Config, error), answer io.Writer) error {
	c, err := load()
	if err != nil {
		return err
	}
	_, err = newUpstream(c, slog.New(slog.DiscardHandler))
	if err := errors.Join(err, c.Edge.CheckFiles()); err != nil {
		return err
	}
	return json.NewEncoder(answer).Encode([]int{handoverFormat})
}

func (d *daemon) tryBinary(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	var complaint bytes.Buffer
	trial := exec.CommandContext(ctx, d.binary, slices.Concat(os.Args[1:], []string{"--" + TrialFlag})...)
	trial.Stderr, trial.WaitDelay = &complaint, time.Second
	answer, err := trial.Output()
	var formats []int
	switch said := strings.TrimSpace(strings.ReplaceAll(complaint.String(), "hv-edge: ", "")); {
	case strings.Contains(said, "--"+TrialFlag):
		return fmt.Errorf("%s is too old to take over in place: stop the daemon and start it again", d.binary)
	case err != nil:
		return fmt.Errorf("%s cannot start: %.2000s", d.binary, cmp.Or(said, err.Error()))
	case json.Unmarshal(answer, &formats) != nil || !slices.Contains(formats, handoverFormat):
		return fmt.Errorf("%s is not an hv-edge that can take over from this one", d.binary)
	}
	return nil
}

func (d *daemon) serveRestart(w http.ResponseWriter, r *http.Request) {
	liftDeadlines(w)
	var request RestartRequest
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<10)).Decode(&request); err != nil && !errors.Is(err, io.EOF) || request.Drain < 0 {
		http.Error(w, `the request must be JSON such as {"drain_ns": 60000000000}`, http.StatusBadRequest)
		return
	}
	if !d.restarting.CompareAndSwap(false, true) {
		http.Error(w, "a restart is already under way", http.StatusConflict)
		return
	}
	err := d.tryBinary(r.Context())
	if err == nil {
		err = d.edge.Save()
	}
	if err != nil {
		d.restarting.Store(false)
		d.log.Error("restart refused", "error", err)
		http.Error(w, stillServing(err), http.StatusUnprocessableEntity)
		return
	}
	d.keepWayBack()
	begun := &Restarted{ID: rand.Text(), From: d.Version}
	d.restarted.Store(begun)
	d.log.Info("restarting", "binary", d.binary)
	d.leave(restartWanted{cmp.Or(request.Drain, DefaultDrain)})
	jsonHandler(d.restarted.Load).ServeHTTP(w, r)
}

// keepWayBack reloads if the settings in force name a list file that the new ones do not, and that can no longer
// be read. The new program deletes its stored copy, so those settings could not start again after a failure.
func (d *daemon) keepWayBack() {
	files := func(l edge.Lists) [3]string { return [3]string{l.Allow.File, l.Block.File, l.TrustedProxies.File} }
	running := d.settings.Load().Edge
	if wanted, err := d.Load(); err == nil && files(wanted.Edge.Lists) != files(running.Lists) && running.CheckFiles() != nil {
		_, _ = d.reload() // It logs its outcome.
	}
}

// restartWanted is why serving ended.
type restartWanted struct{ drain time.Duration }

func (restartWanted) Error() string { return "restarting" }

func (d *daemon) concludeRestart(h *handover, failure string) {
	h.close()
	nameProcess(filepath.Base(d.binary))
	h.Restarted.Done, h.Restarted.To = true, d.Version
	if failure != "" {
		h.Restarted.Failure = stillServing(errors.New(failure))
		d.log.Error("restart failed, and the old version serves on", "error", failure)
	} else {
		d.log.Info("restarted", "from", h.Restarted.From, "to", d.Version)
	}
	d.restarted.Store(&h.Restarted)
}
