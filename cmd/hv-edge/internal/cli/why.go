package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/socket"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

// refusalMeanings spell out the verdicts whose names do not explain themselves.
var refusalMeanings = map[string]string{
	"invalid":      "not a possible source address",
	"blacklisted":  "on a block list",
	"global-full":  "the host has too many connections",
	"table-full":   "too many sources are connected",
	"rate":         "the source connects too often",
	"address-full": "the source has too many connections",
	"subnet-rate":  "the subnet connects too often",
	"subnet-full":  "the subnet has too many connections",
}

func describeRefusal(verdict string) string {
	if meaning, ok := refusalMeanings[verdict]; ok {
		return verdict + " (" + meaning + ")"
	}
	return verdict
}

func (a *app) whyCommand() *cobra.Command {
	var when period
	command := a.withJSON(&cobra.Command{
		Use:   "why ADDRESS",
		Short: "Explain whether an address would be admitted now, and why",
		Long: `Explain whether a connection from an address would be admitted now, and why.

Limits apply to its source: the prefix that counts as one client, normally an IPv4
address or an IPv6 /64. One table shows the source's recent events:

  refused   a connection was refused
  scored    an offence, such as a bad request or a timeout, added to its score
  waived    a timeout was not scored on a bad network, or a rule only observed
  closed    hv-edge closed one of its connections
  banned    it was banned automatically

Its history follows: the latest few records, within --since and --until if they are given.
` + timesHelp,
		Example: "  hv-edge why 198.51.100.7\n  hv-edge why 198.51.100.7 --since tuesday --until wednesday",
		Args:    cobra.ExactArgs(1),
		RunE: showResult(a, a.printWhy, func(ctx context.Context, args []string) (why control.Why, err error) {
			prefixes, err := parsePrefixes(args)
			if err != nil {
				return why, err
			}
			// The ban table shows an IPv6 source as a prefix, and people paste what they see.
			if p := prefixes[0]; p.Addr().Is4() && !p.IsSingleIP() {
				return why, usagef("%v is more than one address; for the bans inside it, use \"hv-edge bans --within\"", p)
			}
			query, err := when.query()
			if err != nil {
				return why, err
			}
			query.Set("address", prefixes[0].Addr().String())
			return socket.Get[control.Why](ctx, a.stateDir, control.RouteWhy, query)
		}),
	})
	when.addFlags(command)
	return command
}

func (a *app) printWhy(why control.Why) {
	switch {
	case why.Banned:
		a.printLine("%v is banned.", why.Address)
	case why.Verdict == "admit":
		a.printLine("%v would be admitted.", why.Address)
	default:
		a.printLine("%v is not banned, but would be refused: %s.", why.Address, describeRefusal(why.Verdict))
	}
	for _, reason := range why.Reasons {
		a.printLine("  %s", reason)
	}
	if place := describePlace(why.Place); place != "" {
		a.printLine("  place: %s", place)
	}
	if why.Observing {
		a.printLine("%s", observingNote)
	}
	if len(why.Bans) > 0 {
		a.printLine("")
		a.printBans(why.Bans)
	}
	if len(why.Evidence) > 0 {
		a.printLine("")
		a.printLine("Evidence:")
		a.printEvidence(why.Evidence)
	}
	if why.Standing != nil {
		a.printLine("")
		a.printStanding(why.Standing, why.PastBans)
	}
	if len(why.Connections) > 0 {
		a.printLine("")
		a.printConns(why.Connections, maxNamed)
	}
	if len(why.Recent) > 0 {
		t := newTable(">AGO", ">TIMES", "EVENT", "DETAIL")
		for _, event := range why.Recent {
			if event.Kind == "refused" {
				event.What = describeRefusal(event.What)
			}
			t.add(units.Rough(time.Since(event.Last)), commas(event.Count), event.Kind, event.What)
		}
		a.printLine("")
		t.write(a.out)
	}
	a.printPast(why)
}

func (a *app) printPast(why control.Why) {
	if len(why.History) > 0 {
		a.printLine("")
	}
	line := a.historyLines()
	for _, r := range why.History {
		// What has been shown above need not be shown again.
		r.Place, r.Evidence = control.Place{}, slices.DeleteFunc(r.Evidence, func(e control.Evidence) bool { return slices.Contains(why.Evidence, e) })
		line(r)
	}
	if more := why.HistoryCount - len(why.History); more > 0 {
		a.printLine("%s more: see \"hv-edge history %v\".", commas(more), why.Address)
	}
	if why.HistoryProblem != "" {
		a.printLine("The history cannot be read: %s.", why.HistoryProblem)
	}
}

func (a *app) printStanding(s *control.Standing, past []control.Ban) {
	who := "a stranger: too few recent useful requests to be known"
	if s.Known {
		who = "known from its recent useful requests"
	}
	t := newTable("", "")
	t.add("Source", units.Prefix(s.Source)+", "+who)
	t.add("", fmt.Sprintf("%s open connections, %s recent connection attempts", usedOfLimit(s.Connections), usedOfLimit(s.Attempts)))
	t.add("Score", fmt.Sprintf("%g of the %g points that cause a ban", s.Score, s.ScoreLimit))
	t.add("Subnet", s.Subnet.String())
	t.add("", fmt.Sprintf("%s open connections, %s recently admitted", usedOfLimit(s.SubnetConnections), usedOfLimit(s.SubnetAttempts)))
	for _, b := range past {
		t.add("Last ban", fmt.Sprintf("%s ago on %s, now at rung %d of the ban ladder: %s", units.Rough(time.Since(b.Since)), units.Prefix(b.Prefix), b.Count, b.Reason))
	}
	t.write(a.out)
}
