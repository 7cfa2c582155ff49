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
		Short:   "Show the Hashiverse servers that the node knows",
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
	t := newTable("ID", "ADDRESS", ">SCORE", ">SEEN", ">MISSED", "VERSION")
	for _, p := range peers {
		t.add(fmt.Sprintf("%.16s", p.ID), p.Address.String(), fmt.Sprintf("%.1f", p.Score), units.Rough(time.Since(p.LastSeen)), figure(p.Failures), p.Version)
	}
	t.write(a.out)
}
