package rules

import (
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func TestDecide(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	l, host := limits.Strict()
	l.Requests, l.RequestSlack, l.MaxBodyBytes = 2, 0.5, 100
	for _, mode := range []guard.Mode{guard.Normal, guard.Observe} {
		g := guard.New(guard.Config{Limits: limits.NewLive(host, l, nil), Bans: bans.NewTable(host, nil), Allow: new(bans.AllowList), Start: now})
		g.SetMode(mode)
		r, slot := Rules{g, events.NewJournal(now, host), new(Book)}, new(guard.Slot)
		g.Admit(now, guard.Attempt{Addr: netip.MustParseAddr("192.0.2.1")}, slot)
		for i, step := range []struct {
			length int64
			want   Action
		}{
			{100, Action{MaxBodyBytes: 100}},
			{101, Action{MaxBodyBytes: 100, Status: contentTooLarge, Limit: "body-size"}},
			{-1, Action{MaxBodyBytes: 100, Delay: l.RequestDelay}},
			{0, Action{Status: tooManyRequests, Limit: "request-rate", RetryAfter: l.RequestWindow + time.Millisecond}},
		} {
			if mode == guard.Observe {
				step.want = Action{}
			}
			if got := r.Decide(now, &RequestHead{Slot: slot, ContentLength: step.length}); got != step.want {
				t.Errorf("%v, request %d: %+v, want %+v", mode, i, got, step.want)
			}
		}
		if recorded := r.Journal.Recent(slot.Source()); len(recorded) != 2 {
			t.Errorf("%v: recorded %+v, want both refusals", mode, recorded)
		}
	}
}
