package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/daemon"
	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
	"github.com/hv-edge/hv-edge/edge/control"
)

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
