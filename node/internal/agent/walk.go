package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// callTimeout covers work and pacing too, and is less than the clock drift
	// after which a server would take the request for abuse.
	callTimeout = 4 * time.Minute
	walkTimeout = 8 * time.Minute
	// answerLimit is for answers that hold no bundle.
	answerLimit = 256 << 10
)

// errSkipped is a step's way to pass over a server without asking it.
var errSkipped = errors.New("skipped")

// step asks one server, and says whether the walk has what it came for.
type step func(ctx context.Context, p *Peer) (done bool, err error)

// walk takes steps toward a location, one at a time and in the order of stock
// clients. It fails only if no server answers.
func (a *Agent) walk(ctx context.Context, location wire.Hash, radius int, visit step) error {
	return a.withRetry(ctx, func(ctx context.Context) (bool, error) { return a.follow(ctx, a.roster.Walk(location, radius), visit) })
}

// withRetry makes an attempt, and another with fresh peers if every server failed or lied.
func (a *Agent) withRetry(ctx context.Context, attempt func(context.Context) (answered bool, failure error)) error {
	ctx, cancel := context.WithTimeout(ctx, walkTimeout)
	defer cancel()
	if err := a.loadPeers(); err != nil {
		return err
	}
	a.ranks.Churn(a.rankedPeers)
	answered, failure := attempt(ctx)
	if answered {
		return nil
	}
	if rpc.IsRefusal(failure) || ctx.Err() != nil || errors.Is(failure, rpc.ErrHeldBack) {
		return failure
	}
	if err := a.join(ctx); err != nil {
		return err
	}
	if answered, failure = attempt(ctx); !answered {
		return failure
	}
	return nil
}

func (a *Agent) follow(ctx context.Context, w *Walk, visit step) (answered bool, failure error) {
	state := newProgress(w)
	for p := w.Next(); p != nil; p = w.Next() {
		done, err := visit(ctx, p)
		if err != nil && ctx.Err() != nil {
			return false, fmt.Errorf("%v: %w", p.Address, err)
		}
		if state.note(a, p, err) {
			w.Answered(p)
		}
		if done && err == nil {
			break
		}
	}
	return state.answered, state.failure
}

// progress is how a walk has gone so far.
type progress struct {
	route    *Walk
	answered bool
	failure  error // the latest
}

func newProgress(w *Walk) progress {
	return progress{route: w, failure: errors.New("no server is known")}
}

// note takes a step's outcome, and drops a server that failed hard.
func (state *progress) note(a *Agent, p *Peer, err error) (alive bool) {
	if err == nil || errors.Is(err, errSkipped) {
		state.answered = true
		return true
	}
	state.failure = fmt.Errorf("%v: %w", p.Address, explain(err))
	a.config.Logger.Debug("call failed", "server", p.Address, "error", err)
	// A signed refusal, such as of a full disk, comes from a working server.
	refused := rpc.IsRefusal(err)
	if !refused && !errors.Is(err, rpc.ErrHeldBack) {
		a.roster.Drop(p)
	}
	return refused
}

// ask makes one call, and decodes its answer.
func ask[T any](ctx context.Context, a *Agent, p *Peer, request rpc.Request, parse func([]byte) (T, error)) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request.Limit = answerLimit
	if request.Kind == rpc.GetPostBundle || request.Kind == rpc.GetFeedback {
		request.Limit = rpc.MaxResponse
	}
	answer, _, err = rpc.Ask(ctx, a.caller, p.Target(), request, parse)
	return answer, err
}
