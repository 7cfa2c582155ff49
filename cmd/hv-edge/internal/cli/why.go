package cli

import (
	"fmt"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

func (a *app) whyCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "why ADDRESS",
		Short:   "Explain what would happen to a connection from an address now",
		Example: "  hv-edge why 198.51.100.7",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			prefixes, err := parsePrefixes(args)
			if err != nil {
				return err
			}
			// The ban table shows an IPv6 source as a prefix, and people paste what they see.
			if p := prefixes[0]; p.Addr().Is4() && !p.IsSingleIP() {
				return usagef("%v is more than one address; for the bans inside it, use \"hv-edge bans --within\"", p)
			}
			query := url.Values{"address": {prefixes[0].Addr().String()}}
			why, err := socket.Get[control.Why](command.Context(), a.stateDir, control.RouteWhy, query)
			if err != nil {
				return err
			}
			return show(a, why, func() { a.printWhy(why) })
		},
	})
}

func (a *app) printWhy(why control.Why) {
	switch {
	case why.Banned:
		a.say("%v is banned.", why.Address)
	case why.Verdict == "admit":
		a.say("%v would be admitted.", why.Address)
	default:
		a.say("%v is not banned, but would be refused: %s.", why.Address, why.Verdict)
	}
	for _, reason := range why.Reasons {
		a.say("  %s", reason)
	}
	if why.Observing {
		a.say("%s", observingNote)
	}
	if len(why.Bans) > 0 {
		a.say("")
		a.printBans(why.Bans)
	}
	if why.Standing != nil {
		a.say("")
		a.printStanding(why.Standing, why.PastBans)
	}
	if len(why.Connections) > 0 {
		a.say("")
		a.printConns(why.Connections, few)
	}
	if len(why.Recent) > 0 {
		t := newTable(">AGO", ">TIMES", "EVENT", "DETAIL")
		for _, event := range why.Recent {
			t.add(units.Rough(time.Since(event.Last)), figure(event.Count), event.Kind, event.What)
		}
		a.say("")
		t.write(a.out)
	}
}

func (a *app) printStanding(s *control.Standing, past []control.Ban) {
	who := "a stranger"
	if s.Known {
		who = "known"
	}
	t := newTable("", "")
	t.add("Source", fmt.Sprintf("%s, %s, with a score of %g of %g", units.Prefix(s.Source), who, s.Score, s.ScoreLimit))
	t.add("", fmt.Sprintf("%s connections, %s recent attempts", fill(s.Connections), fill(s.Attempts)))
	t.add("Subnet", s.Subnet.String())
	t.add("", fmt.Sprintf("%s connections, %s recent admissions", fill(s.SubnetConnections), fill(s.SubnetAttempts)))
	for _, b := range past {
		t.add("Last ban", fmt.Sprintf("%s ago on %s, now at rung %d: %s", units.Rough(time.Since(b.Since)), units.Prefix(b.Prefix), b.Count, b.Reason))
	}
	t.write(a.out)
}
