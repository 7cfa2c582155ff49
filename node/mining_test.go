package node

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestNodeServesOnceItHasMined(t *testing.T) {
	rules := wire.Main
	rules.IdentityBits = 8
	config := Config{Network: Main, StateDir: t.TempDir(), Address: netip.MustParseAddrPort("192.0.2.1:443")}.withDefaults()
	n, err := open(config, rules)
	nodetest.Must(t, err)
	t.Cleanup(func() { nodetest.Must(t, n.Close()) })
	greet := func() int {
		w := httptest.NewRecorder()
		n.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		return w.Code
	}
	if greet() != http.StatusServiceUnavailable || n.Peers() == nil {
		t.Error("want 503 and an empty list of peers before there is an identity")
	}

	var running sync.WaitGroup
	running.Go(func() {
		if err := n.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	for deadline := time.Now().Add(2 * time.Minute); !n.Status().Ready; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("mining did not finish")
		}
	}
	saved, err := peer.LoadIdentity(config.identityPath(), rules.IdentityBits)
	nodetest.Must(t, err)
	if greet() != http.StatusOK || saved.ID.String() != n.Status().ID {
		t.Errorf("got %+v, and saved %v", n.Status(), saved.ID)
	}
}
