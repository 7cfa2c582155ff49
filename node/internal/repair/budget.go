package repair

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// The budget. A drain may exceed all but that for work.
const (
	callsPerSecond, callBurst = 5, 2000
	bytesPerSecond, byteBurst = 1 << 20, 64 << 20
	// One server's answers may use a quarter of the bytes.
	answerShare = 4
	// A far claim pays for each post that it offers. This many may be paid for and not taken, for each server.
	wasteEvery, wasteBurst = 4 * time.Second, 256
)

const (
	// downTime is how long a server that failed a call gets no other.
	downTime    = 5 * time.Second
	callTimeout = 2 * time.Minute
	answerLimit = 256 << 10
	// A server is slow for slowTime after a call that took slowCall.
	slowCall, slowTime = 2 * time.Second, 10 * time.Minute
)

// account is what one server may still cost us.
type account struct{ answers, waste *rate.Limiter }

func (r *Repairer) account(id wire.Hash) account {
	a, _ := r.accounts.SetIfAbsent(id, account{
		rate.NewLimiter(bytesPerSecond/answerShare, byteBurst/answerShare), rate.NewLimiter(rate.Every(wasteEvery), wasteBurst),
	})
	return a
}

// isSlow reports whether calls to a server may have to wait: for its pace, its link or its account.
func (r *Repairer) isSlow(id wire.Hash) bool {
	slow, _ := r.slow.GetIfPresent(id)
	dialect := r.Overlay.Caller.Dialects.Of(id)
	return slow || dialect.Version != 0 && !dialect.Lenient
}

// admit waits until the budget allows a call.
func (r *Repairer) admit(ctx context.Context, to wire.Hash, sending int) error {
	if answers := r.account(to).answers; answers.Tokens() < 0 {
		// Only an offer that holds no worker may wait for one server.
		if r.slow.Set(to, true); !r.queue.isEngaged(to) {
			return errors.New("its answers have used up its share of the budget")
		}
		if err := answers.Wait(ctx); err != nil {
			return err
		}
	}
	return cmp.Or(r.calls.Wait(ctx), r.bytes.WaitN(ctx, sending))
}

// ask makes one call within the budget, which counts the bytes of both directions.
func ask[T any](ctx context.Context, r *Repairer, to peer.Record, request rpc.Request, parse func([]byte) (T, error)) (answer T, err error) {
	if down, _ := r.down.GetIfPresent(to.ID); down {
		return answer, errors.New("its last call failed")
	}
	budgeted := !r.Leaving.Load()
	if budgeted {
		if err := r.admit(ctx, to.ID, len(request.Payload)); err != nil {
			return answer, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request.Limit = cmp.Or(request.Limit, answerLimit)
	began, watch := time.Now(), rank.Watch{}
	answer, reply, err := rpc.Ask(rank.WithWatch(ctx, &watch), r.Overlay.Caller, rpc.TargetOf(to), request, parse)
	// An answer that proves false has been downloaded all the same.
	received := min(max(len(reply.Payload), watch.Transfer().Received), byteBurst/answerShare)
	if r.Stats.Bytes.Add(int64(len(request.Payload) + received)); budgeted {
		r.bytes.ReserveN(time.Now(), received)
		r.account(to.ID).answers.ReserveN(time.Now(), received)
	}
	if time.Since(began) >= slowCall {
		r.slow.Set(to.ID, true)
	}
	if err != nil {
		r.down.Set(to.ID, true)
		r.Overlay.Doubt(to.ID)
	}
	return answer, err
}
