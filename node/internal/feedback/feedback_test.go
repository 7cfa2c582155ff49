package feedback

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/posttest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

var location, now = posttest.Location.ID, posttest.Now

func TestRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	signer, self := posttest.Server(t)
	for range 30 {
		b := &Bundle{Header: Header{Location: location}}
		for range random.IntN(6) {
			b.Records = append(b.Records, Mine(Key{wire.Hash(random.Bytes(32)), uint8(random.Uint32())}, 1+random.IntN(4)))
		}
		b.Sign(signer, self, now)
		nodetest.RoundTrip(t, b, ParseBundle)
		nodetest.Must(t, b.Verify(network.Dev, location, now))
	}
}

func TestVerifyIsStrict(t *testing.T) {
	signer, self := posttest.Server(t)
	for want, alter := range map[string]func(*Bundle){
		"its hash":           func(b *Bundle) { b.Records = nil },
		"signature is wrong": func(b *Bundle) { b.Time++ },
		"future":             func(b *Bundle) { b.Sign(signer, self, now.Add(2*time.Hour)) },
		"another location":   func(b *Bundle) { b.Location[0]++; b.Sign(signer, self, now) },
		"originator":         func(b *Bundle) { b.Peer.ID[0]++ },
		"not done":           func(b *Bundle) { b.Records[0].Bits = 255; b.Sign(signer, self, now) },
	} {
		b := &Bundle{Header{Location: location}, []Record{Mine(Key{}, 1)}}
		b.Sign(signer, self, now)
		alter(b)
		if err := b.Verify(network.Dev, location, now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMergeKeepsTheHighestRealWork(t *testing.T) {
	best, highest := Best{}, uint8(0)
	for range 100 {
		record := Mine(Key{}, 1)
		highest = max(highest, record.Bits)
		best.Merge(record)
	}
	if best.Merge(Record{Bits: 255}) || best[Key{}].Bits != highest || len(best.Sorted()) != 1 {
		t.Errorf("got %v, want %d bits", best, highest)
	}
}

func FuzzParseBundle(f *testing.F) {
	nodetest.Fuzz(f, ParseBundle, (&Bundle{Records: []Record{{Bits: 1}}}).Bytes())
}

func FuzzParseRecords(f *testing.F) {
	f.Add(Encode(Record{}, Record{Bits: 9}))
	f.Fuzz(func(t *testing.T, input []byte) {
		if records, err := ParseRecords(input); err == nil && !bytes.Equal(Encode(records...), input) {
			t.Errorf("%x became %v", input, records)
		}
	})
}
