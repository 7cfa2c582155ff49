package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/node"
)

func (a *app) peersCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "peers",
		Short:   "List the Hashiverse servers that the node knows, best first",
		Example: "  hv-edge peers",
		Args:    cobra.NoArgs,
		RunE: showResult(a, a.printPeers, func(ctx context.Context, _ []string) ([]node.Peer, error) {
			return socket.Get[[]node.Peer](ctx, a.stateDir, daemon.RoutePeers, nil)
		}),
	})
}

func (a *app) printPeers(peers []node.Peer) {
	if len(peers) == 0 {
		a.printLine("No peers.")
		return
	}
	t := newTable(">RANK", "ID", "ADDRESS", "VERDICT", ">MEASURED", ">PREDICTED", ">KERNEL RTT", ">APP RTT", ">CONFIDENCE", ">SEEN", "NOTE")
	for _, p := range peers {
		t.add(commas(p.Rank), fmt.Sprintf("%.12s", p.ID), p.Address.String(), p.Verdict,
			peerTime(p.MeasuredMillis), peerTime(p.PredictedMillis), peerTime(p.KernelRTTMillis), peerTime(p.AppRTTMillis),
			fmt.Sprintf("%.0f%%", 100*p.Confidence), units.Rough(time.Since(p.LastSeen)), peerNote(p))
	}
	t.write(a.out)
}

func peerTime(millis *float64) string {
	if millis == nil {
		return "-"
	}
	return fmt.Sprintf("%.1f ms", *millis)
}

func peerNote(p node.Peer) string {
	switch {
	case p.Demoted:
		return "demoted: " + p.Reason
	case p.Failures > 0:
		return "missed " + plural(p.Failures, "call")
	case p.Preferred:
		return "preferred"
	}
	return ""
}
