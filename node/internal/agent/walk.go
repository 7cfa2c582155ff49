package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/pace"
	"github.com/hv-edge/hv-edge/node/internal/roster"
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
type step func(ctx context.Context, p *roster.Peer) (done bool, err error)

// walk takes steps toward a location. It fails only if no server answers.
func (a *Agent) walk(ctx context.Context, location wire.Hash, radius int, visit step) error {
	ctx, cancel := context.WithTimeout(ctx, walkTimeout)
	defer cancel()
	if err := a.loadPeers(); err != nil {
		return err
	}
	w := a.roster.Walk(location, radius)
	answered, failure := a.follow(ctx, w, visit)
	if _, refused := errors.AsType[*rpc.Failure](failure); answered {
		return nil
	} else if refused || ctx.Err() != nil || errors.Is(failure, pace.ErrHeldBack) {
		return failure
	}
	if err := a.join(ctx); err != nil {
		return err
	}
	if answered, failure = a.follow(ctx, a.roster.Walk(location, radius), visit); !answered {
		return failure
	}
	return nil
}

func (a *Agent) follow(ctx context.Context, w *roster.Walk, visit step) (answered bool, failure error) {
	failure = errors.New("no server is known")
	for p := w.Next(); p != nil; p = w.Next() {
		done, err := visit(ctx, p)
		if err == nil || errors.Is(err, errSkipped) {
			w.Answered(p)
			if answered = true; done {
				break
			}
			continue
		}
		failure = fmt.Errorf("%v: %w", p.Address, explain(err))
		a.config.Logger.Debug("call failed", "server", p.Address, "error", err)
		if ctx.Err() != nil {
			return false, failure
		}
		// A signed refusal, such as of a full disk, comes from a working server.
		if _, refused := errors.AsType[*rpc.Failure](err); refused {
			w.Answered(p)
		} else if !errors.Is(err, pace.ErrHeldBack) {
			a.roster.Drop(p)
		}
	}
	return answered, failure
}

// ask makes one call, and decodes its answer.
func ask[T any](ctx context.Context, a *Agent, p *roster.Peer, request rpc.Request, parse func([]byte) (T, error)) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request.Limit = answerLimit
	if request.Kind == envelope.GetPostBundle || request.Kind == envelope.GetFeedback {
		request.Limit = envelope.MaxResponse
	}
	reply, err := a.caller.Call(ctx, p.Target(), request)
	if err != nil {
		return answer, err
	}
	if answer, err = parse(reply.Payload); err != nil {
		return answer, fmt.Errorf("decoding the answer to %v: %w", request.Kind, err)
	}
	return answer, nil
}
