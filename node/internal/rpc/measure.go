package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// errTooSlow tells a server's timeout from one of the caller's own.
var errTooSlow = fmt.Errorf("no whole answer in %v, and under %d KiB a second: %w", ExchangeTimeout, steadyRate>>10, context.DeadlineExceeded)

// whileSteady ends an exchange with errTooSlow once it has used up the time that its bytes earn.
func whileSteady(parent context.Context, watch *rank.Watch) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		for left := ExchangeTimeout; left > 0; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(left):
			}
			t := watch.Transfer()
			left = time.Duration(t.Uploaded+t.Received)*time.Second/steadyRate - time.Since(t.Began)
		}
		cancel(errTooSlow)
	}()
	return ctx, func() { cancel(nil) }
}

func (t Target) ranked() rank.Peer { return rank.Peer{ID: t.ID, Address: t.Address} }

// watch starts measuring, now that the work and the pacing are behind.
func (c *Caller) watch(ctx context.Context, to Target, uploaded int) *rank.Watch {
	watch := rank.WatchFrom(ctx)
	if c.Ranks != nil && to.known() {
		watch.Gate, watch.Heard = c.Ranks.Gate, func(echo rank.Echo) { c.Ranks.Heard(to.ranked(), echo) }
	}
	watch.Note(func(t *rank.Transfer) { *t = rank.Transfer{Began: time.Now(), Uploaded: uploaded} })
	return watch
}

func (c *Caller) record(ctx context.Context, to Target, item wire.Hash, t rank.Transfer, err error) {
	if c.Ranks == nil || !to.known() {
		return
	}
	ending := rank.Broken
	switch {
	case IsRefusal(err):
		return // quick, but no delivery
	case err == nil:
		ending = rank.Delivered
		if t.Sent.IsZero() { // a transport without connections
			t.Sent = t.Began
		}
	case errors.Is(context.Cause(ctx), errTooSlow):
		ending = rank.TimedOut
	case ctx.Err() != nil:
		ending = rank.Abandoned
	}
	c.Ranks.Record(to.ranked(), item, t, ending)
}
