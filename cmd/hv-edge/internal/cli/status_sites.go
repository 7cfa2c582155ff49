package cli

import (
	"cmp"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
)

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
