package dht

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var now = time.UnixMilli(1_800_000_000_000)

// mineFar returns an identity that belongs in bucket 0 of the zero id's table.
func mineFar(t *testing.T, at time.Time) *peer.Identity {
	for {
		signer, err := peer.MineIdentity(t.Context(), pow.Searcher{}, wire.Dev.IdentityBits, at)
		nodetest.Must(t, err)
		if wire.Agreement(wire.Hash{}, signer.ID) == 0 {
			return signer
		}
	}
}

func recordOf(signer *peer.Identity, address string, at time.Time) peer.Record {
	return peer.NewSelf(signer, peer.Profile{Address: netip.MustParseAddrPort(address)}, at).Record()
}

func TestHearsayNeedsACallUnlessItOnlyRenews(t *testing.T) {
	table, signer := NewTable(wire.Hash{}, wire.Dev), mineFar(t, now)
	first, renewed := recordOf(signer, "10.0.0.1:443", now), recordOf(signer, "10.0.0.1:443", now.Add(time.Second))
	if !table.Hear(first, now) || table.Len() != 0 {
		t.Fatal("a stranger must be called before it enters")
	}
	table.Confirm(first, now)
	relabelled, forged := renewed, renewed
	relabelled.Version = "not what it said"
	forged.SignedAt++
	for _, record := range []peer.Record{relabelled, first, forged, recordOf(signer, "0.0.0.0:443", now.Add(time.Minute))} {
		if table.Hear(record, now) {
			t.Errorf("worth a call: %+v", record)
		}
	}
	if !table.Hear(recordOf(signer, "10.0.0.2:443", now.Add(time.Minute)), now) {
		t.Error("a new address is not worth a call")
	}
	if got := table.Sample(5); len(got) != 1 || got[0] != renewed {
		t.Errorf("got %+v", got)
	}
}

func TestOwnRecordNeverEnters(t *testing.T) {
	signer := mineFar(t, now)
	if NewTable(signer.ID, wire.Dev).Hear(recordOf(signer, "10.0.0.1:443", now), now) {
		t.Error("the node would call itself")
	}
}

func TestOnlyFailuresInARowEvict(t *testing.T) {
	table, record := NewTable(wire.Hash{}, wire.Dev), recordOf(mineFar(t, now), "10.0.0.1:443", now)
	table.Confirm(record, now)
	for range 2 {
		table.Greeted(record.ID, now)
		for range MaxFailures - 1 {
			if table.Failed(record.ID, now) {
				t.Fatal("evicted early")
			}
		}
	}
	if !table.Failed(record.ID, now) || table.Len() != 0 {
		t.Error("not evicted")
	}
}

// A server is among the nearest n exactly when fewer than n are strictly nearer.
func TestNearestKeepsTies(t *testing.T) {
	random := nodetest.NewRandom()
	for size := range 60 {
		self := peer.Record{ID: wire.Hash(random.Bytes(32))}
		table, all := NewTable(self.ID, wire.Dev), []peer.Record{self}
		for range size {
			all = append(all, peer.Record{ID: wire.Hash(random.Bytes(32))})
			table.Confirm(all[len(all)-1], now)
		}
		key := wire.Hash(random.Bytes(32))
		nearest := table.Nearest(key, 3, self)
		for _, record := range all {
			nearer := 0
			for _, other := range all {
				if wire.Agreement(key, other.ID) > wire.Agreement(key, record.ID) {
					nearer++
				}
			}
			if place := slices.Index(nearest, record); (place >= 0) != (nearer < 3) || place >= 0 && place < nearer {
				t.Fatalf("%d peers: one with %d nearer has place %d", size, nearer, place)
			}
		}
	}
}

func TestFullBucketYieldsToAHigherScore(t *testing.T) {
	table := NewTable(wire.Hash{}, wire.Dev)
	for range bucketSize + 5 {
		table.Confirm(recordOf(mineFar(t, now.AddDate(-1, 0, 0)), "10.0.0.1:443", now), now)
	}
	fresh, stale := recordOf(mineFar(t, now), "10.0.0.2:443", now), recordOf(mineFar(t, now.AddDate(-5, 0, 0)), "10.0.0.3:443", now)
	table.Confirm(fresh, now)
	table.Confirm(stale, now)

	held := map[wire.Hash]bool{}
	for _, record := range table.Sample(1000) {
		held[record.ID] = true
	}
	if len(held) != bucketSize || table.Len() != bucketSize || !held[fresh.ID] || held[stale.ID] || len(table.Sample(7)) != 7 {
		t.Errorf("%d peers, fresh held %v, stale held %v", len(held), held[fresh.ID], held[stale.ID])
	}
}
