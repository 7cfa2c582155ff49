package simtest

import (
	"bytes"
	"net/http"
	"net/netip"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// emptyReads returns a function that serves one of that many reads, each of a new bucket.
func emptyReads(t testing.TB, count int) func() {
	network := New(t)
	host, caller := network.Start(Options{}), network.Caller()
	requests := make([][]byte, count)
	for i := range requests {
		get := message.Get{Location: ThisMonth(bucket.User, wire.Random()), Held: wire.IDs{wire.Random()}}
		_, request, err := caller.Prepare(t.Context(), host.Target, rpc.Request{Kind: rpc.GetPostBundle, Payload: get.Bytes()})
		nodetest.Must(t, err)
		requests[i] = request
	}
	return func() {
		outcome := host.Server.Serve(t.Context(), netip.Addr{}, bytes.NewReader(requests[0]), int64(len(requests[0])))
		if requests = requests[1:]; outcome.Status != http.StatusOK || rpc.Kind(outcome.Envelope[0][2]) != rpc.GetPostBundle {
			t.Fatalf("got %+v", outcome)
		}
	}
}

func BenchmarkEmptyRead(b *testing.B) {
	read := emptyReads(b, b.N)
	b.ReportAllocs()
	b.ResetTimer()
	for range b.N {
		read()
	}
}
