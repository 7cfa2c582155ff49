package config

import (
	"strings"
	"testing"
)

const oneSite = "[[site]]\nnames = ['Example.org.', '*.example.org']\nupstream = 'h2c://127.0.0.1:8080'\n"

func TestSitesAndRulesReadBack(t *testing.T) {
	c, err := Parse([]byte(oneSite + "[[rule]]\nmethods = 'post'\ncountries = ['nl']\nasns = ['AS64500', 64501]\nper = 'subnet'\nfor = '1h'\npaths = ['/a?key=<b>']\n"))
	if err != nil {
		t.Fatal(err)
	}
	again, err := Parse([]byte(c.TOML()))
	if err != nil || c.Differences(again) != nil {
		t.Fatalf("%v, or it differs", err)
	}
	if e := c.Edge; c.Profile != "web" || !e.BanProbes || e.Sites[0].Names[0] != "example.org" || e.Rules[0].Methods[0] != "POST" || e.Rules[0].ASNs[0] != 64500 {
		t.Errorf("%s: %+v, %+v", c.Profile, e.Sites, e.Rules)
	}
}

func TestMistakesInSitesAndRules(t *testing.T) {
	for text, want := range map[string]string{
		oneSite + oneSite:                            "also belongs to site number 1",
		"[[site]]\nnames = 'a.example'":              "needs an upstream",
		"[[site]]\nnames = 'a.*.example'":            "is not a name",
		oneSite + "cert_file = 'a.pem'":              "must be given together",
		"[[rule]]\nname = 'all'":                     "would ban everyone",
		"[[rule]]\naction = 'exempt'\nlimit = 2":     "takes no limit",
		"[[rule]]\npath = '/a'":                      "did you mean paths",
		"[[rule]]\ncountries = 'Netherlands'":        "two letters",
		"listen = ':443'\nlisten_http = ':443'":      "named twice",
		"listen = []\nlisten_http = ':80'\n":         "at least one address",
		"[[rule]]\nname = \"\\u001b\"\npaths = '/a'": "needs a name",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestSitesBesideANodeOnDevEarnAWarning(t *testing.T) {
	for top, want := range map[string]int{"": 1, "network = 'main'\n": 0, "upstream = 'http://127.0.0.1:8080'\n": 0} {
		c, err := Parse([]byte(top + oneSite))
		if err != nil {
			t.Fatal(err)
		}
		if got := c.Warnings(); len(got) != want {
			t.Errorf("%q: %q", top, got)
		}
	}
}

func TestRulesThatCanNeverMatch(t *testing.T) {
	for text, want := range map[string]string{
		"sites = 'www.example.org'\npaths = ['/a', '*.php']": "",
		"sites = 'example.com'":                              "no site has the name example.com",
		"countries = 'NL'":                                   "need geo.files",
		"statuses = 404":                                     "has no limit",
		"methods = 'POTS'":                                   "no usual method",
		"paths = '^/login$'":                                 "no regular expression",
		"paths = '/index.php?login'":                         "has no query",
		"paths = '/api/a'\n[[rule]]\npaths = '/api/*'\naction='exempt'": "rule 2 exempts all",
	} {
		c, err := Parse([]byte(oneSite + "[[rule]]\n" + text))
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(c.ruleWarnings(), "\n"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
