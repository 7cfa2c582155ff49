package dht

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post/posttest"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestBestPeersAreGreetedFirstAndDemotedOnesNotRecommended(t *testing.T) {
	o, now := newOverlay(t), time.Now()
	var records []peer.Record // the stalest is the worst
	for i, took := range []time.Duration{time.Millisecond, 3 * time.Second, 300 * time.Millisecond, time.Millisecond} {
		own, _ := posttest.Server(t)
		record := peer.NewSelf(own, peer.Profile{Address: netip.MustParseAddrPort(fmt.Sprintf("10.1.%d.1:443", i))}, now).Record()
		o.Table.Confirm(record, now.Add(time.Duration(i)))
		o.Caller.Ranks.Record(rank.Peer{ID: own.ID}, wire.Hash{}, rank.Transfer{Sent: now, Ended: now.Add(took)}, rank.Delivered)
		records = append(records, record)
	}
	o.Caller.Ranks.Lied(records[0].ID, "a test")
	for _, want := range slices.Backward(records) {
		entry, _ := o.mostUrgent()
		if entry.ID != want.ID {
			t.Fatalf("greeted %v before %v", entry.Address, want.Address)
		}
		o.Table.Greeted(entry.ID, now)
	}
	answer, err := o.bootstrap(t.Context(), &server.Request{Payload: []byte("{}")})
	nodetest.Must(t, err)
	if bytes.Contains(answer, []byte(records[0].Address)) || !bytes.Contains(answer, []byte(records[1].Address)) {
		t.Errorf("got %s", answer)
	}
}
