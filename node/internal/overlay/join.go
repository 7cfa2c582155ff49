package overlay

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"time"
)

const (
	enoughPeers = 8

	// Seeds that start with us are asked again soon, then ever less often. Stock
	// servers ban a caller that keeps up more than one request in 2 s.
	firstRetry = 2 * time.Second
	lastRetry  = 2 * time.Minute
)

// Run asks the seeds for peers whenever the table is short of them, until ctx ends.
func (o *Overlay) Run(ctx context.Context) {
	for wait := firstRetry; ; wait = min(2*wait, lastRetry) {
		for _, i := range rand.Perm(len(o.Seeds)) {
			if o.Table.Len() < enoughPeers {
				o.learnFrom(ctx, o.Seeds[i])
			}
		}
		if o.Table.Len() > 0 {
			wait = lastRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-o.Caller.Clock.After(wait):
		}
	}
}

func (o *Overlay) learnFrom(ctx context.Context, seed netip.AddrPort) {
	_, records, err := o.Caller.Bootstrap(ctx, seed)
	if err != nil {
		if ctx.Err() == nil {
			o.Logger.Warn("bootstrap failed", "seed", seed, "error", err)
		}
		return
	}
	for _, record := range records {
		if err := o.Table.Offer(record, o.Caller.Clock.Now()); err != nil {
			o.Logger.Debug("peer record refused", "seed", seed, "error", err)
		}
	}
}
