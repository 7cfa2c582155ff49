package e2e

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/demo"
	"github.com/hv-edge/hv-edge/edge/control"
)

func TestAbusersAreDroppedWhileAnHonestClientIsServed(t *testing.T) {
	addr := netip.MustParseAddr
	for name, clients := range map[string]demo.Clients{
		"the demo":           demo.MixedClients,
		"the other families": {Honest: addr("2001:db8:1:a::1"), Garbage: addr("2001:db8:1:b::1"), Loris: addr("203.0.113.5"), Flood: addr("2001:db8:2::1")},
	} {
		t.Run(name, func(t *testing.T) {
			var output strings.Builder
			outcome, err := demo.Run(t.Context(), newLab(t), clients, &output)
			if err != nil {
				t.Fatalf("%v\n%s", err, &output)
			}
			if outcome.Pings == 0 || len(outcome.Bans) != 3 {
				t.Errorf("%d pings and these bans: %+v", outcome.Pings, outcome.Bans)
			}
			for _, want := range []struct {
				addr   netip.Addr
				reason string
				rung   int
			}{{clients.Garbage, "bad request", 2}, {clients.Loris, "request headers timed out", 2}, {clients.Flood, "connection flood", 1}} {
				if !slices.ContainsFunc(outcome.Bans, func(b control.Ban) bool {
					return b.Prefix.Contains(want.addr) && b.Origin == "auto" && b.Count == want.rung && strings.HasPrefix(b.Reason, want.reason)
				}) {
					t.Errorf("no ban like %+v in %+v", want, outcome.Bans)
				}
			}
			status := outcome.Status
			if !status.Healthy || !slices.Equal(status.EnforcedBy, []string{"xdp", "nftables", "accept"}) || status.Layers[0].DroppedPackets < 3 {
				t.Errorf("status: %+v", status)
			}
		})
	}
}
