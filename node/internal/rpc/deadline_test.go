package rpc

import (
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// trickle sends at a rate for some seconds, and then falls silent.
type trickle struct{ rate, seconds int }

func (s trickle) Exchange(ctx context.Context, _ netip.AddrPort, _ []byte, _ int) ([]byte, bool, error) {
	for i := 0; i < s.seconds && ctx.Err() == nil; i++ {
		rank.WatchFrom(ctx).Note(func(t *rank.Transfer) { t.Received += s.rate })
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
	<-ctx.Done()
	return nil, false, ctx.Err()
}

func TestDeadlineFollowsProgress(t *testing.T) {
	for name, c := range map[string]struct {
		trickle
		upload int
		want   time.Duration
	}{
		"silent":              {want: ExchangeTimeout},
		"too slow":            {trickle: trickle{steadyRate / 2, 100}, want: ExchangeTimeout},
		"steady, then silent": {trickle: trickle{2 * steadyRate, 40}, want: 80 * time.Second},
		"large upload":        {upload: 30 * steadyRate, want: 30 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			caller, began := &Caller{Rules: wire.Dev, Transport: c.trickle}, time.Now()
			request := Request{Kind: Bootstrap, Payload: make([]byte, c.upload)}
			rand.Read(request.Payload)
			_, err := caller.Call(t.Context(), Target{}, request)
			if took := time.Since(began).Round(time.Second); took != c.want || !errors.Is(err, errTooSlow) {
				t.Errorf("%s: %v after %v, want a timeout after %v", name, err, took, c.want)
			}
		})
	}
}
