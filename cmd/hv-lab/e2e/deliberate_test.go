package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// deliberate is a kind of difference from nginx. It covers one only if hv-edge's side is as the docs say.
type deliberate struct {
	// name is its row in docs/reference/conformance.md.
	name   string
	covers func(difference) bool
}

func (d difference) in(aspects ...string) bool { return slices.Contains(aspects, d.aspect) }

// kept covers these aspects where hv-edge passed on what was sent.
func kept(aspects ...string) func(difference) bool {
	return func(d difference) bool { return d.in(aspects...) && d.ours == d.original }
}

func removed(aspects ...string) func(difference) bool {
	return func(d difference) bool { return d.in(aspects...) && d.ours == "" }
}

func ends(ours string, oddities ...string) func(difference) bool {
	return func(d difference) bool {
		return d.in("outcome") && d.ours == ours && slices.Contains(oddities, d.oddity)
	}
}

var deliberateDifferences = []deliberate{
	{"Odd paths", ends("passed", "stray percent", "encoded NUL", "above the root")},
	{"Odd methods", ends("passed", "TRACE", "lower-case method")},
	{"Long lines", ends("passed", "long target", "long request field", "long response field")},
	{"Forged addresses", removed("request field forwarded", "request field true-client-ip", "request field x-forwarded-port")},
	{"Hop-by-hop headers", removed("request field x-hop", "request field proxy-connection", "request field proxy-authorization", "response field x-hop")},
	{"Underscores", kept("request field x_under")},
	{"`Expect`", kept("request field expect")},
	{"Trailers", func(d difference) bool {
		return kept("request field te", "request trailer x-sum", "response trailer x-sum")(d) || removed("request field trailer")(d)
	}},
	{"Interim responses", func(d difference) bool {
		unwanted := d.oddity == "unasked 100" || d.protocol == "HTTP/1.0"
		return ends("passed", "early hints", "unasked 100")(d) || unwanted && removed("response interim")(d)
	}},
	{"`Server` and `Date`", func(d difference) bool {
		return kept("response field server", "response field date")(d) || d.in("response field date") && d.original == "" && strings.HasSuffix(d.ours, "GMT>")
	}},
	{"`Alt-Svc`", func(d difference) bool {
		return d.in("response field alt-svc") && (strings.HasPrefix(d.ours, `<h3=":443"`) && !strings.Contains(d.ours, "8443") || d.protocol == "HTTP/3" && d.ours == "")
	}},
	{"`Hv-Verdict`", removed("response field hv-verdict")},
	{"`X-Accel-*`", kept("response field x-accel-expires")},
	{"Status 204", func(d difference) bool {
		return strings.HasPrefix(d.status, "204") && kept("response field content-type")(d)
	}},
	{"Reason phrases", func(d difference) bool {
		return d.in("response reason") && slices.Contains([]string{"own reason", "no reason", "unknown status"}, d.oddity)
	}},
	{"Malformed responses", ends("answered with 502", "bad status", "response with two lengths")},
	{"Folded headers", ends("passed", "folded request field", "folded response field")},
}

// conformancePage lists each deliberate difference. The test reads it, so that it cannot fall behind.
const conformancePage = "../../../docs/reference/conformance.md"

// documentedUnder returns the first cell of each row of the table under a heading.
func documentedUnder(t *testing.T, heading string) map[string]bool {
	text, err := os.ReadFile(conformancePage)
	check(t, err)
	_, section, found := strings.Cut(string(text), "# "+heading+"\n")
	if !found {
		t.Fatalf("%s has no heading %q", conformancePage, heading)
	}
	section, _, _ = strings.Cut(section, "\n#")
	_, table, _ := strings.Cut(section, "---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	names := map[string]bool{}
	for row := range strings.Lines(table) {
		names[strings.TrimSpace(strings.Split(row, "|")[1])] = true
	}
	return names
}
