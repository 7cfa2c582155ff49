package routing

import (
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/identity"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var now = time.UnixMilli(1_800_000_000_000)

// mineFar returns an identity that belongs in bucket 0 of the zero id's table.
func mineFar(t *testing.T, at time.Time) *identity.Identity {
	for {
		signer, err := identity.Mine(t.Context(), pow.Searcher{}, network.Dev.IdentityBits, at)
		nodetest.Must(t, err)
		if agreement(wire.Hash{}, signer.ID) == 0 {
			return signer
		}
	}
}

func recordOf(signer *identity.Identity, address string, at time.Time) peer.Record {
	return peer.NewSelf(signer, peer.Profile{Address: netip.MustParseAddrPort(address)}, at).Record()
}

func TestOfferKeepsTheNewestValidRecord(t *testing.T) {
	table, signer := NewTable(wire.Hash{}, network.Dev), mineFar(t, now)
	older, newer := recordOf(signer, "10.0.0.1:443", now), recordOf(signer, "10.0.0.2:443", now.Add(time.Second))
	for _, record := range []peer.Record{older, newer, older} {
		nodetest.Must(t, table.Offer(record, now))
	}
	forged := newer
	forged.SignedAt++
	for _, record := range []peer.Record{forged, recordOf(signer, "0.0.0.0:443", now.Add(time.Minute))} {
		if table.Offer(record, now) == nil {
			t.Errorf("accepted %+v", record)
		}
	}
	if got := table.Sample(5); len(got) != 1 || got[0] != newer {
		t.Errorf("got %+v", got)
	}
}

func TestFullBucketYieldsToAHigherScore(t *testing.T) {
	table := NewTable(wire.Hash{}, network.Dev)
	for range bucketSize + 5 {
		nodetest.Must(t, table.Offer(recordOf(mineFar(t, now.AddDate(-1, 0, 0)), "10.0.0.1:443", now), now))
	}
	fresh, stale := recordOf(mineFar(t, now), "10.0.0.2:443", now), recordOf(mineFar(t, now.AddDate(-5, 0, 0)), "10.0.0.3:443", now)
	nodetest.Must(t, table.Offer(fresh, now))
	nodetest.Must(t, table.Offer(stale, now))

	held := map[wire.Hash]bool{}
	for _, record := range table.Sample(1000) {
		held[record.ID] = true
	}
	if len(held) != bucketSize || table.Len() != bucketSize || !held[fresh.ID] || held[stale.ID] || len(table.Sample(7)) != 7 {
		t.Errorf("%d peers, fresh held %v, stale held %v", len(held), held[fresh.ID], held[stale.ID])
	}
}
