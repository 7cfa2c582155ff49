package rpc

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestHeaderLayout(t *testing.T) {
	header := Header{
		Kind: AnnounceV2, ServerKnown: true, Length: 0x0102,
		Stamp: pow.Stamp{Sponsor: wire.Hash{0xa1}, Time: 0x0304, Content: wire.Hash{0xa2}, Salt: wire.Salt{0xa3}},
	}
	want := [HeaderSize]byte{1, 2, 17, 0, 0xa1, 42: 3, 4, 0xa2, 76: 0xa3, 84: 2, 1}
	if got := header.Bytes(); !bytes.Equal(got, want[:]) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
	for at, value := range []byte{2, 4, 18, 1} {
		broken := want
		broken[at] = value
		if _, err := ParseHeader(broken); err == nil {
			t.Errorf("byte %d = %d was accepted", at, value)
		}
	}
}

func TestHeaderRoundTrip(t *testing.T) {
	random := nodetest.NewRandom()
	for range 500 {
		want := Header{
			Kind: Kind(random.IntN(int(kindCount))), Compressed: random.Bool(), ServerKnown: random.Bool(),
			Stamp: pow.ReadStamp(random.Bytes(pow.StampSize)), Length: random.Uint32(),
		}
		if got, err := ParseHeader([HeaderSize]byte(want.Bytes())); err != nil || got != want {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestResponseRoundTrip(t *testing.T) {
	signer, err := peer.MineIdentity(t.Context(), pow.Searcher{}, 2, time.Now())
	nodetest.Must(t, err)
	random := nodetest.NewRandom()
	for range 100 {
		content := wire.Hash(random.Bytes(32))
		want := &Response{
			Version: V1 + Version(random.IntN(2)), Kind: Kind(random.IntN(int(kindCount))),
			Compressed: random.Bool(), Payload: random.Bytes(random.IntN(50)),
		}
		want.Sign(signer, content)
		encoded := want.Bytes()
		got, err := ParseResponse(encoded)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
		if !got.Answers(content) || got.Answers(wire.Hash{}) {
			t.Fatal("the signature is not bound to the request")
		}
		signed, headerSize := content, 216
		if got.Version == V2 {
			signed, headerSize = wire.Sum(encoded[212:220], content[:]), 224
		}
		if !peer.Signed(wire.Hash(encoded[4:]), signed, wire.Signature(encoded[148:])) || len(encoded) != headerSize+len(want.Payload) {
			t.Fatalf("wrong layout for version %d: %x", got.Version, encoded)
		}
		for _, broken := range [][]byte{encoded[:random.IntN(len(encoded))], append(encoded, 0)} {
			if _, err := ParseResponse(broken); err == nil {
				t.Fatalf("%d bytes of %d were accepted", len(broken), len(encoded))
			}
		}
	}
}

func FuzzParseHeader(f *testing.F) {
	f.Add(Header{Kind: Ping, Compressed: true, Length: 3}.Bytes())
	f.Fuzz(func(t *testing.T, b []byte) {
		var raw [HeaderSize]byte
		copy(raw[:], b)
		if header, err := ParseHeader(raw); err == nil && !bytes.Equal(header.Bytes(), raw[:]) {
			t.Errorf("%x came back as %x", raw, header.Bytes())
		}
	})
}

func FuzzParseResponse(f *testing.F) {
	for _, version := range []Version{V1, V2, 3} {
		f.Add((&Response{Version: version, Kind: Ping, Payload: []byte("{}")}).Bytes())
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if response, err := ParseResponse(b); err == nil && !bytes.Equal(response.Bytes(), b) {
			t.Errorf("%x came back as %x", b, response.Bytes())
		}
	})
}
