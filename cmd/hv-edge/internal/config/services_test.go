package config

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestAServiceInheritsLimitsAndANetworkWinsOverIt(t *testing.T) {
	c := mustLoad(t, "listen = []\n"+sample)
	ssh, app := c.Edge.Services[0], c.Edge.Services[1]
	carrier := ssh.Networks[netip.MustParsePrefix("100.64.0.0/10")]
	if c.Profile != "web" || ssh.Limits.ConnectionsPerSource != 3 || ssh.Limits.Ladder[0] != 2*time.Minute || ssh.Limit != 5 || ssh.Window != 10*time.Minute {
		t.Errorf("with the profile %s: %+v", c.Profile, ssh)
	}
	if carrier.ConnectionsPerSource != 1000 || carrier.AttemptsPerSource != 4 {
		t.Errorf("the network's limits: %+v", carrier)
	}
	if app.Limits.ConnectionsPerSource != 128 || app.Limit != 2 || !strings.HasSuffix(app.Patterns[0], ") ") || !strings.HasSuffix(app.Log, "/app.log") {
		t.Errorf("%+v", app)
	}
}

func TestAReloadTakesOnlyAServicesLimits(t *testing.T) {
	old := mustLoad(t, sample)
	wanted := mustLoad(t, strings.NewReplacer("source = 3", "source = 4", "2222", "2200", `"block.txt"`, `"/b"`, `"app.log"`, `"/a"`).Replace(sample))
	next := *old
	next.TakeServiceLimits(wanted)
	if applied, left := old.Differences(&next), next.Differences(wanted); !slices.Equal(applied, []string{"service.connections_per_source"}) || !slices.Contains(left, "service.ports") {
		t.Errorf("applied %q, left %q", applied, left)
	}
}

func TestMistakesInAServiceAreNamed(t *testing.T) {
	const ssh = "[[service]]\nname = 'ssh'\nports = [22]\n"
	for text, want := range map[string]string{
		"[service]":                          "[[service]]",
		"[[service.x]]":                      "unknown key",
		"[[service]]\nports = 22":            "service number 1 needs a name",
		"[[service]]\nname = 'a'":            "service a: name at least one",
		ssh + ssh:                            "service ssh: that name is taken",
		ssh + "detecter = 'sshd'":            "c.toml:4: service.detecter: unknown key; did you mean detector?",
		ssh + "requests = 1":                 "[[service]] takes name, ports",
		ssh + "detector = 'ssh'":             `c.toml:4: service.detector: unknown detector "ssh"`,
		ssh + "patterns = ['from (.*)']":     "needs a named group",
		ssh + "patterns = ['(']":             "missing closing )",
		ssh + "log = '/x'":                   "log needs a detector",
		ssh + "ladder = []":                  "service ssh.ladder needs",
		ssh + "[watch]\nports = 22":          "port 22 is also in watch.ports",
		"listen = ':22'\n" + ssh:             "itself listens on port 22",
		"scope = 'host'\n" + ssh:             "also in keep_open",
		"detector = 'sshd'":                  "did you mean detector under [[service]]",
		"crowdsec.url = 'http://[::1]:8080'": "must be given together",
		"crowdsec.url = 'localhost:8080'":    "is not the address of a local API",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}
