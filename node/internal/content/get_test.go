package content_test

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestReadersShareASignatureUntilSomethingChanges(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		// Better work than the next request is likely to bring keeps the server's record as it is.
		_, err := r.Call(rpc.Ping, 16, nil)
		nodetest.Must(t, err)
		synctest.Wait()
		first := r.Own(r.home)
		time.Sleep(time.Millisecond)
		if r.Own(r.home).Time != first.Time {
			t.Error("signed again for nothing")
		}

		nodetest.Must(t, r.Submit(r.write(1)[0], r.home))
		if len(r.Own(r.home).Posts) != 1 {
			t.Error("a committed post is missing")
		}
		const moved = "10.2.2.2:443"
		r.host.Keeper.Self.Move(netip.MustParseAddrPort(moved), time.Now())
		if got := r.Own(r.home).Peer.Address; got != moved {
			t.Errorf("the server's address is still %s", got)
		}
		time.Sleep(time.Second)
		if got := r.Own(r.home).Time; got != wire.MillisOf(time.Now()) {
			t.Errorf("still dated %d", got)
		}
	})
}
