package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

func (a *app) statusCommand() *cobra.Command {
	var check bool
	command := a.withJSON(&cobra.Command{
		Use:   "status",
		Short: "Show health, where bans are enforced, traffic and table sizes",
		Long: `Show health, where bans are enforced, traffic and table sizes.

A layer is a place where bans are enforced: xdp, nftables and ipset in the kernel,
and accept in the daemon. REPAIRS counts the times that a layer was found changed
by something else, and was rewritten. Rates are over the last 10 seconds.`,
		Example: "  hv-edge status --json | jq .enforced_by",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			s, err := daemon.GetStatus(command.Context(), a.stateDir)
			if err != nil {
				return err
			}
			if err := a.show(s, func() { a.printStatus(s) }); err != nil || !check || s.Healthy {
				return err
			}
			return fmt.Errorf("degraded: %s", strings.Join(s.Problems, "; "))
		},
	})
	command.Flags().BoolVar(&check, "check", false, "exit with status 1 unless healthy")
	return command
}

func (a *app) printStatus(s daemon.Status) {
	a.printSummary(s)
	for _, part := range []func(daemon.Status){a.printLayers, a.printTraffic, a.printTables} {
		a.printLine("")
		part(s)
	}
	a.printSites(s)
	a.printRules(s)
	if len(s.Services) > 0 {
		a.printLine("")
		a.printServices(s.Services)
	}
	if s.Node != nil {
		a.printNode(s.Node)
	}
}

// checkLeftovers fails if the kernel may go on dropping what a command has just allowed.
func (a *app) checkLeftovers(command *cobra.Command) error {
	status, err := daemon.GetStatus(command.Context(), a.stateDir)
	if err == nil && slices.Contains(status.Problems, daemon.Leftovers) {
		return errors.New(daemon.Leftovers)
	}
	return err
}

func (a *app) printSummary(s daemon.Status) {
	health := "healthy"
	if !s.Healthy {
		health = "DEGRADED"
	}
	a.printLine("hv-edge %s: %s, up %s, %s profile", s.Version, health, units.Rough(time.Since(s.Since)), s.Profile)
	t := newTable("", "")
	for _, problem := range s.Problems {
		t.add("Problem", problem)
	}
	if len(s.Pressure) > 0 {
		t.add("Short of", describePressure(s.Status))
	}
	if s.Mode.Name != control.Normal {
		t.add("Mode", describeMode(s.Mode))
	}
	listening := joinOr(s.Listen, "")
	if s.HTTP3 {
		listening += ", TCP and QUIC"
	}
	if len(s.Listen) > 0 {
		t.add("Listening on", listening)
		t.add("Certificate", describeCertificate(s.Certificate))
	}
	if len(s.ListenHTTP) > 0 {
		t.add("Plain HTTP on", joinOr(s.ListenHTTP, ""))
	}
	if len(s.Watched) > 0 {
		t.add("Watching", "port "+joinOr(s.Watched, ""))
	}
	t.add("Enforced by", joinOr(s.EnforcedBy, "nothing"))
	t.add("Bans", describeBans(s))
	t.add("Capabilities", joinOr(s.Capabilities, "none"))
	switch n := s.Node; {
	case n == nil && s.Upstream == "":
	case n == nil:
		t.add("Upstream", s.Upstream+describeUpstream(s.Proxy))
	case n.Ready:
		t.add("Node", fmt.Sprintf("%.16s at %v on %s, %s", n.ID, n.Address, n.Network, plural(n.Peers, "peer")))
	default:
		t.add("Node", fmt.Sprintf("mining its identity for %s; requests get 503 until then", n.Network))
	}
	if s.Share != nil {
		t.add("Sharing", describeSharing(s.Share))
	}
	if s.Metrics.IsValid() {
		t.add("Metrics", fmt.Sprintf("http://%v/metrics", s.Metrics))
	}
	for _, note := range s.Notes {
		t.add("Note", note)
	}
	t.write(a.out)
}

func describePressure(s control.Status) string {
	return strings.ReplaceAll(joinOr(s.Pressure, ""), "_", " ") + "; " + plural(s.Waiting, "request") + " waiting"
}

func describeCertificate(c control.Certificate) string {
	const minute = "2006-01-02 15:04 MST"
	text := c.Origin
	if c.Origin != "self-signed" {
		text += fmt.Sprintf(", for %s, until %s", strings.Join(c.Names, " "), c.Expires.Local().Format(minute))
	}
	switch {
	case c.NextOrder == nil:
		return text
	case c.NextOrder.Before(time.Now()):
		return text + "; ordering now"
	default:
		return text + "; next order at " + c.NextOrder.Local().Format(minute)
	}
}

func describeUpstream(u *control.Upstream) string {
	if u == nil {
		return ""
	}
	var responses uint64
	for _, n := range u.Responses {
		responses += n
	}
	if responses+u.Unanswered == 0 {
		return ""
	}
	mean := time.Duration(u.Seconds / float64(max(1, responses)) * float64(time.Second)).Round(100 * time.Microsecond)
	return fmt.Sprintf("; %s answered, in %v on average, %s of them with 5xx; %s unanswered", commas(responses), mean, commas(u.Responses["5xx"]), commas(u.Unanswered))
}

func describeSharing(s *control.Share) string {
	text := fmt.Sprintf("as %s in the bucket %s", s.Host, s.Bucket)
	if !s.Connected {
		text += ", but not connected"
	}
	if s.Waiting > 0 {
		text += fmt.Sprintf("; %s waiting for the rate limit or for table space", plural(s.Waiting, "ban"))
	}
	if s.Refused > 0 {
		text += fmt.Sprintf("; %s refused, most recently the %s", commas(s.Refused), s.LastRefusal)
	}
	return text
}

func describeBans(s daemon.Status) string {
	text := tally(s.Bans)
	switch {
	case len(s.EnforcedBy) <= 1:
		return text
	case s.Scope == "host":
		return text + "; they cover the whole host except these ports: " + joinOr(s.Ports, "none")
	default:
		return text + "; they cover these ports: " + joinOr(s.Ports, "none")
	}
}

func (a *app) printLayers(s daemon.Status) {
	on := "on"
	if s.Mode.Name == control.Observe {
		on = "observing"
	}
	t := newTable("LAYER", "STATE", ">ENTRIES", ">DROPPED", ">REPAIRS", "DETAIL")
	for _, l := range s.Layers {
		if l.Active {
			t.add(l.Name, map[bool]string{true: on, false: "FAILING"}[l.Healthy], usedOfLimit(l.Entries), commas(l.DroppedPackets), commas(l.Repairs), l.Detail)
		} else {
			t.add(l.Name, "off", "-", "-", "-", l.Detail)
		}
	}
	t.add("accept", on, "-", commas(s.Counters["refused_banned"].Total+s.Counters["refused_blacklisted"].Total), "-", "resets a banned source's connection before TLS")
	t.write(a.out)
}

func (a *app) printTraffic(s daemon.Status) {
	t := newTable("TRAFFIC", ">TOTAL", ">PER SECOND")
	add := func(label, name string) {
		t.add(label, commas(s.Counters[name].Total), humanize.CommafWithDigits(s.Counters[name].PerSecond, 1))
	}
	always := [][2]string{
		{"packets dropped", "dropped_packets"}, {"connections admitted", "admitted"}, {"connections refused", "refused"},
		{"requests", "requests"}, {"offences", "offences"}, {"automatic bans", "bans"},
	}
	ifNonzero := slices.DeleteFunc([][2]string{
		{"packets over a rate limit", "over_budget"}, {"packets passed in observe mode", "would_drop"}, {"QUIC retries", "quic_retries"},
		{"timeouts not scored (bad network)", "waived"}, {"connections closed to make room", "shed"}, {"connections closed on watched ports", "destroyed"},
	}, func(row [2]string) bool { return s.Counters[row[1]].Total == 0 })
	for _, row := range append(always, ifNonzero...) {
		add(row[0], row[1])
		for _, name := range slices.Sorted(maps.Keys(s.Counters)) {
			if detail, ok := strings.CutPrefix(name, row[1]+"_"); ok && s.Counters[name].Total > 0 {
				add("  "+describeRefusal(strings.ReplaceAll(detail, "_", "-")), name)
			}
		}
	}
	t.write(a.out)
}

func (a *app) printServices(services []control.Service) {
	t := newTable("SERVICE", "PORTS", ">OPEN", ">CONNECTIONS", ">REFUSED", ">FAILURES", ">LOGINS", "LOG")
	for _, s := range services {
		failures, logins, log := "-", "-", "-"
		if s.Log != "" {
			failures, logins = commas(s.Failures), commas(s.Successes)
			log = fmt.Sprintf("%s: understood %s of %s lines", s.Log, commas(s.Understood), commas(s.Lines))
		}
		if s.Unconfirmed > 0 {
			log += fmt.Sprintf(", and ignored %s about addresses that never connected", commas(s.Unconfirmed))
		}
		t.add(s.Name, joinOr(s.Ports, ""), commas(s.Open), commas(s.Connections), commas(s.Refused), failures, logins, log)
	}
	t.write(a.out)
}

func (a *app) printTables(s daemon.Status) {
	t := newTable("TABLE", ">USED", ">LIMIT")
	for _, name := range slices.Sorted(maps.Keys(s.Tables)) {
		t.add(strings.ReplaceAll(name, "_", " "), commas(s.Tables[name].Used), commas(s.Tables[name].Limit))
	}
	t.write(a.out)
}
