package dht

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/rank"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func newOverlay(t testing.TB) *Overlay {
	own, err := peer.MineIdentity(t.Context(), pow.Searcher{}, wire.Dev.IdentityBits, time.Now())
	nodetest.Must(t, err)
	return New(Config{
		Self:  peer.NewSelf(own, peer.Profile{Address: netip.MustParseAddrPort("10.0.0.1:443")}, time.Now()),
		Table: NewTable(own.ID, wire.Dev), Roots: x509.NewCertPool(),
		Caller: &rpc.Caller{Rules: wire.Dev, Ranks: rank.New(rank.Settings{})},
	})
}

func TestProofRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	for range 100 {
		chain := make([][]byte, 1+random.IntN(maxChain))
		for i := range chain {
			chain[i] = random.Bytes(random.IntN(300))
		}
		text, err := json.Marshal(announcement{Proof: encodeProof(chain)})
		nodetest.Must(t, err)
		var heard announcement
		nodetest.Must(t, json.Unmarshal(text, &heard))
		if got, err := parseProof(heard.Proof); err != nil || !slices.EqualFunc(got, chain, bytes.Equal) || !bytes.Contains(text, []byte(":[")) {
			t.Fatalf("%s: got %x, %v", text, got, err)
		}
		if _, err := parseProof(heard.Proof[:len(heard.Proof)-1]); err == nil {
			t.Fatal("a cut proof was read")
		}
	}
}

func TestSnapshotAndAnswerRoundTrip(t *testing.T) {
	o := newOverlay(t)
	for size := 1; size <= 10; size++ {
		o.Table.Confirm(newOverlay(t).Self.Record(), time.Now())
		o.lost.add(newOverlay(t).Self.Record(), time.Now())
		snapshot, err := o.Snapshot()
		nodetest.Must(t, err)
		restored := New(o.Config)
		restored.Table = NewTable(o.Self.Record().ID, wire.Dev)
		nodetest.Must(t, restored.Restore(snapshot))
		if again, err := restored.Snapshot(); err != nil || !bytes.Equal(again, snapshot) {
			t.Fatalf("got %s, %v, want %s", again, err, snapshot)
		}

		payload, err := o.announced(t.Context(), &server.Request{Payload: []byte(`{"peer_self":{}}`)})
		nodetest.Must(t, err)
		answer, err := wire.ParseJSON[announceAnswer](payload)
		if err != nil || answer.Self != o.Self.Record() || len(answer.Nearest) != size+1 {
			t.Fatalf("got %+v, %v", answer, err)
		}
	}
}

func FuzzProof(f *testing.F) {
	f.Add(encodeProof([][]byte{{1, 2}, {3}}))
	f.Fuzz(func(t *testing.T, proof []byte) {
		if chain, err := parseProof(proof); err == nil && len(encodeProof(chain)) > len(proof) {
			t.Errorf("%x grew in decoding", proof)
		}
		if checkProof(proof, netip.MustParseAddr("10.0.0.1"), x509.NewCertPool(), time.Now()) == nil {
			t.Error("a proof passed with no root to trust")
		}
	})
}

// The input is read as an announce, as the answer to one, and as a snapshot.
func FuzzAnnounce(f *testing.F) {
	o := newOverlay(f)
	self := newOverlay(f).Self.Record()
	seed, err := json.Marshal(announcement{Self: &self, Proof: []byte{1, 1, 0}})
	nodetest.Must(f, err)
	snapshot, err := o.Snapshot()
	nodetest.Must(f, err)
	f.Add(seed)
	f.Add(snapshot)
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, kind := range []rpc.Kind{rpc.AnnounceV1, rpc.AnnounceV2} {
			_, _ = o.announced(t.Context(), &server.Request{Header: rpc.Header{Kind: kind}, Payload: input})
		}
		_, _ = wire.ParseJSON[announceAnswer](input)
		_ = o.Restore(input)
		if o.Table.Len() != 0 {
			t.Error("a peer entered that no one called")
		}
	})
}
