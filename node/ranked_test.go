package node_test

import (
	"context"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
)

func TestPeersFoundBySeedsAreMeasuredAndRemembered(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	defer server.Close()
	address := netip.MustParseAddrPort(server.Listener.Addr().String())
	server.Config.Handler, server.EnableHTTP2 = open(t, node.Config{StateDir: t.TempDir(), Address: address}), true
	server.StartTLS()

	config := node.Config{
		StateDir: t.TempDir(), Address: netip.MustParseAddrPort("127.0.0.1:1"),
		Seeds: func(context.Context) ([]netip.AddrPort, error) { return []netip.AddrPort{address}, nil },
	}
	first, err := node.Open(config)
	nodetest.Must(t, err)
	measured := func(n *node.Node) bool {
		peers := n.Peers()
		return len(peers) == 1 && peers[0].Rank == 1 && peers[0].Address == address && peers[0].MeasuredMillis != nil && peers[0].PredictedMillis != nil
	}
	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	go func() {
		defer stop()
		for ctx.Err() == nil && !measured(first) {
			time.Sleep(5 * time.Millisecond)
		}
	}()
	nodetest.Must(t, first.Run(ctx))
	nodetest.Must(t, first.Close())
	if second := open(t, config); !measured(second) {
		t.Errorf("after a restart: %+v", second.Peers())
	}
}
