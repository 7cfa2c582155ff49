package cli

import (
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
		Short:   "Show the Hashiverse servers that the node knows, ranked by what they deliver",
		Example: "  hv-edge peers",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			peers, err := socket.Get[[]node.Peer](command.Context(), a.stateDir, daemon.RoutePeers, nil)
			if err != nil {
				return err
			}
			return show(a, peers, func() { a.printPeers(peers) })
		},
	})
}

func (a *app) printPeers(peers []node.Peer) {
	if len(peers) == 0 {
		a.say("No peers.")
		return
	}
	t := newTable(">RANK", "ID", "ADDRESS", "VERDICT", ">MEASURED", ">PREDICTED", ">KERNEL RTT", ">APP RTT", ">CONFIDENCE", ">SEEN", "NOTE")
	for _, p := range peers {
		t.add(figure(p.Rank), fmt.Sprintf("%.12s", p.ID), p.Address.String(), p.Verdict,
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
		return "missed " + counted(p.Failures, "call")
	case p.Preferred:
		return "preferred"
	}
	return ""
}
