package agent

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post/posttest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestOffer(t *testing.T) {
	own, old := posttest.Server(t)
	moved := peer.NewSelf(own, peer.Profile{Address: netip.MustParseAddrPort("10.1.1.1:443")}, time.Now()).Record()
	forged := moved
	forged.SignedAt, forged.Address = moved.SignedAt+1, "10.6.6.6:443"
	r := newRoster(wire.Dev)
	if r.Offer(old, moved, old, forged); len(r.Peers()) != 1 || r.Peers()[0].Record != moved {
		t.Fatalf("got %v", r.Peers())
	}
	r.Drop(r.Peers()[0])
	if r.Offer(moved); len(r.Peers()) != 0 {
		t.Error("a server that just failed is back")
	}
	public := wire.Dev
	public.PublicOnly = true
	r = newRoster(public)
	if r.Offer(moved); len(r.Peers()) != 0 {
		t.Error("took a private address")
	}
}

func TestWalk(t *testing.T) {
	for _, c := range []struct {
		radius      int
		known, want []int
	}{
		{noRadius, []int{0, 1, 2, 3, 4, 5}, []int{5, 4, 3}},
		{noRadius, []int{1, 3, 3, 4, 5}, []int{5, 4, 3, 3}},
		{3, []int{0, 1, 1, 3, 3, 4, 5, 5}, []int{1, 3, 4, 5, 5}},
		{0, []int{0, 0, 2, 3}, []int{0, 2, 3, 0}},
		{1, []int{2, 256}, []int{2, 256}},
		{noRadius, slices.Repeat([]int{2}, 20), slices.Repeat([]int{2}, maxStaleSteps)},
	} {
		r := newRoster(wire.Dev)
		for i, agreement := range c.known {
			var id wire.Hash
			if agreement < 256 {
				id = wire.Hash{0x80 >> agreement, byte(i)}
			}
			r.peers[id] = &Peer{Record: peer.Record{ID: id}}
		}
		var got []int
		w := r.Walk(wire.Hash{}, c.radius)
		for p := w.Next(); p != nil; p = w.Next() {
			got = append(got, wire.Agreement(p.Record.ID, wire.Hash{}))
			w.Answered(p)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%v: got %v", c, got)
		}
	}
}
