package message

import (
	"reflect"
	"slices"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func stockGets(t testing.TB) (payloads [][]byte) {
	for _, e := range recorded(t, "dev") {
		if e.kind == rpc.GetPostBundle || e.kind == rpc.GetFeedback {
			payloads = append(payloads, e.request)
		}
	}
	return payloads
}

func TestUsualGetsAreCompact(t *testing.T) {
	withPeers := false
	for _, stock := range stockGets(t) {
		get := must(wire.ParseJSON[Get](stock))
		withPeers = withPeers || len(get.Visited) > 0
		for _, payload := range [][]byte{stock, get.Bytes()} {
			if got, ok := parseCompactGet(payload); !ok || !reflect.DeepEqual(got, get) {
				t.Fatalf("%s is read as %+v, %v", payload, got, ok)
			}
		}
		if got, err := ParseGet(append([]byte(" "), stock...)); err != nil || !reflect.DeepEqual(got, get) {
			t.Fatalf("after a space, %s is read as %+v, %v", stock, got, err)
		}
	}
	if !withPeers {
		t.Error("no recorded request lists a peer")
	}
}

func FuzzCompactGet(f *testing.F) {
	gets := stockGets(f)
	f.Add(slices.MinFunc(gets, func(a, b []byte) int { return len(a) - len(b) }))
	get := must(ParseGet(slices.MaxFunc(gets, func(a, b []byte) int { return len(a) - len(b) })))
	get.Visited, get.Held = get.Visited[:1], wire.IDs{{1}, {2}}
	f.Add(get.Bytes())
	f.Fuzz(func(t *testing.T, payload []byte) {
		if got, ok := parseCompactGet(payload); ok {
			if want, err := wire.ParseJSON[Get](payload); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("read %+v, and encoding/json reads %+v, %v", got, want, err)
			}
		}
	})
}
