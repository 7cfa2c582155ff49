package admin

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

func (a *Admin) why(now time.Time, addr netip.Addr) control.Why {
	addr = cidr.Canonical(addr)
	a.countDrops(now)
	st := a.Supervisor.Explain(now, addr)
	if st.Sheds {
		st.Verdict = guard.Admit
	}
	why := control.Why{
		Address: addr, Verdict: st.Verdict.String(), Reasons: []string{}, Recent: []control.Event{},
		Banned: st.Banned, Observing: a.Guard.Observing(),
		Connections: a.connections(now, st.Source), Place: a.atlas.Locate(addr), Evidence: []control.Evidence{},
	}
	if entry := a.Allowed.Match(now, cidr.Single(addr)); entry.Kind != bans.NotAllowed && !why.Banned {
		why.Reasons = append(why.Reasons, "never banned: it is "+entry.Describe())
	}
	if st.Sheds {
		why.Reasons = append(why.Reasons, "the host is full, so it would take the place of an idle or stalled connection")
	}
	var current, past []bans.Ban
	for _, b := range a.covering(now, cidr.Single(addr)) {
		switch {
		case b.Running(now):
			current = append(current, b)
		case a.Table.Count(now, &b) > 0:
			past = append(past, b)
		}
	}
	why.Bans, why.PastBans = a.banRows(now, current), a.banRows(now, past)
	for _, b := range slices.Concat(past, current) {
		why.Evidence = append(why.Evidence, b.Evidence.Offences()...)
	}
	if why.Banned {
		for _, b := range current {
			why.Reasons = append(why.Reasons, describeBan(b))
		}
	}
	if reason := describeRefusal(st.Explanation); reason != "" {
		why.Reasons = append(why.Reasons, reason)
	}
	if !st.Exempt {
		why.Standing = &control.Standing{
			Source: st.Source, Subnet: st.Subnet, Known: st.Known, Score: st.Score, ScoreLimit: st.Limits.ScoreLimit,
			Connections:       control.Fill{Used: st.Connections, Limit: st.ConnectionCap},
			Attempts:          control.Fill{Used: st.Attempts, Limit: st.AttemptCeiling},
			SubnetConnections: control.Fill{Used: st.SubnetConnections, Limit: st.Limits.ConnectionsPerSubnet},
			SubnetAttempts:    control.Fill{Used: st.SubnetAttempts, Limit: st.Limits.AttemptsPerSubnet},
		}
	}
	for _, event := range a.Journal.Recent(a.Guard.Source(addr)) {
		why.Recent = append(why.Recent, control.Event{Kind: event.Kind.String(), What: event.What, Count: event.Count, Last: date(now, event.Last)})
	}
	why.Reasons = append(why.Reasons, a.Watcher.Explain(now, addr)...)
	return why
}

func describeBan(b bans.Ban) string {
	text := fmt.Sprintf("%s ban on %s", b.Origin, cidr.Text(b.Prefix))
	if b.Host != "" {
		text += " by " + b.Host
	}
	if b.Reason != "" {
		text += ": " + b.Reason
	}
	return text
}

// describeRefusal names the limit behind a verdict, and the setting that moves it.
func describeRefusal(st guard.Explanation) string {
	switch l := st.Limits; st.Verdict {
	case guard.Invalid:
		return "no packet can come from this address"
	case guard.GlobalFull:
		return "the host has no free connection slot (host.connections)"
	case guard.Rate:
		return fmt.Sprintf("%d attempts in %s have used up the %d allowed (limits.attempts_per_source)", st.Attempts, limits.FormatDuration(l.AttemptWindow), st.AttemptCeiling)
	case guard.AddressFull:
		return fmt.Sprintf("the source holds %d of %d connections (limits.connections_per_source)", st.Connections, st.ConnectionCap)
	case guard.SubnetRate:
		return fmt.Sprintf("%v opened %d connections in %s (limits.attempts_per_subnet)", st.Subnet, st.SubnetAttempts, limits.FormatDuration(l.AttemptWindow))
	case guard.SubnetFull:
		return fmt.Sprintf("%v holds %d connections (limits.connections_per_subnet)", st.Subnet, st.SubnetConnections)
	default:
		return ""
	}
}
