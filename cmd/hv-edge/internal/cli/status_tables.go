package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/edge/control"
)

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

func (a *app) printTables(s daemon.Status) {
	t := newTable("TABLE", ">USED", ">LIMIT")
	for _, name := range slices.Sorted(maps.Keys(s.Tables)) {
		t.add(strings.ReplaceAll(name, "_", " "), commas(s.Tables[name].Used), commas(s.Tables[name].Limit))
	}
	t.write(a.out)
}

func (a *app) printSites(s daemon.Status) {
	if len(s.Sites) == 0 {
		return
	}
	t := newTable("SITE", "UPSTREAM", ">RESPONSES", ">4XX", ">5XX", "CERTIFICATE", "STATE")
	for _, site := range s.Sites {
		var responses uint64
		for _, n := range site.Responses {
			responses += n
		}
		certificate := site.Certificate.Origin
		if certificate != "self-signed" {
			certificate += ", until " + site.Certificate.Expires.Local().Format(time.DateOnly)
		}
		t.add(strings.Join(site.Names, " "), site.Upstream, commas(responses), commas(site.Responses["4xx"]), commas(site.Responses["5xx"]), certificate, cmp.Or(site.Problem, "up"))
	}
	a.printLine("")
	t.write(a.out)
}

func (a *app) printRules(s daemon.Status) {
	if len(s.Rules) == 0 {
		return
	}
	t := newTable("RULE", "ACTION", ">MATCHES", ">SET OFF")
	for _, r := range s.Rules {
		if r.Observe {
			r.Action = "would " + r.Action
		}
		t.add(r.Name, r.Action, commas(r.Matches), commas(r.Actions))
	}
	a.printLine("")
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
