package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/gauge"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// errTooSlow tells a server's timeout from one of the caller's own.
var errTooSlow = fmt.Errorf("no whole answer in %v: %w", ExchangeTimeout, context.DeadlineExceeded)

func (t Target) ranked() rank.Peer { return rank.Peer{ID: t.ID, Address: t.Address} }

// watch starts measuring, now that the work and the pacing are behind.
func (c *Caller) watch(ctx context.Context, to Target, uploaded int) *gauge.Watch {
	watch := gauge.From(ctx)
	if c.Ranks != nil && to.known() {
		watch.Gate, watch.Heard = c.Ranks.Gate, func(echo gauge.Echo) { c.Ranks.Heard(to.ranked(), echo) }
	}
	watch.Note(func(t *gauge.Transfer) { *t = gauge.Transfer{Began: time.Now(), Uploaded: uploaded} })
	return watch
}

func (c *Caller) record(ctx context.Context, to Target, item wire.Hash, t gauge.Transfer, err error) {
	if c.Ranks == nil || !to.known() {
		return
	}
	ending := rank.Broken
	_, refused := errors.AsType[*Failure](err)
	switch {
	case refused:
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
