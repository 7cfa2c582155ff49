package config

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge"
)

const sample = `
[limits."100.64.0.0/10"]
connections_per_source = 1_000

[limits]
requests = 77
ladder = ["2m", "1d"]

[lists]
allow = "192.0.2.1"
block_file = "block.txt"

[[service]]
name = "ssh"
ports = [22, 2222]
detector = "sshd"
connections_per_source = 3
attempts_per_source = 4

[[service]]
name = "app"
ports = 8080
patterns = ['bad password=.* from (?P<address>\S+) ']
log = "app.log"
limit = 2
`

func load(t *testing.T, text string, flags ...Flag) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path, flags...)
}

func mustLoad(t *testing.T, text string, flags ...Flag) *Config {
	t.Helper()
	c, err := load(t, text, flags...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestLayersOfSettings(t *testing.T) {
	c := mustLoad(t, "\ufeffprofile = 'web'\r\nlisten = [':1']\r\n"+sample, Flag{"profile", []string{"strict"}}, Flag{"listen", []string{":2", "localhost:3"}})
	l, carrier := c.Edge.Limits, c.Edge.Networks[netip.MustParsePrefix("100.64.0.0/10")]
	if l.ConnectionsPerSource != 10 || l.Requests != 77 || l.Ladder[1] != 24*time.Hour {
		t.Errorf("limits: %+v", l)
	}
	if carrier.ConnectionsPerSource != 1000 || carrier.Requests != 77 {
		t.Errorf("the network's limits: %+v", carrier)
	}
	if len(c.Edge.Listen) != 2 || c.Edge.Listen[1].String() != "127.0.0.1:3" || c.Edge.Lists.Block.File != filepath.Join(filepath.Dir(c.Path), "block.txt") {
		t.Errorf("listen %v, block file %s", c.Edge.Listen, c.Edge.Lists.Block.File)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"\n\nlisen = []":                                `c.toml:3: lisen: unknown key; did you mean listen`,
		"[limits]\nprofile = 'web'":                     `limits.profile: unknown key; did you mean profile at the top`,
		"[limts]\nrequests = 1":                         `did you mean requests under [limits]`,
		"xyzzy = 1":                                     `xyzzy: unknown key; "hv-edge config show"`,
		"[limits]\nrequests = 0":                        `c.toml:2: limits.requests: "0" is not a whole number from 1`,
		"limits = { idle_timeout = 60 }":                `limits.idle_timeout: "60" is not a duration`,
		"[limits]\ntighten = 'yes'":                     `"yes" is not true or false`,
		"[limits]\nscore_drain = nan":                   `"nan" is not a number`,
		"[limits]\nladder = ['1h', '1m']":               `limits.ladder needs`,
		"[limits]\nladder = []":                         `limits.ladder needs`,
		"[limits.'10.0.0.0/8']\nipv6_subnet_bits = 100": `limits."10.0.0.0/8".ipv6_subnet_bits must not exceed`,
		"[limits.'10.0.0/8']\nrequests = 1":             `"10.0.0/8" is not an address`,
		"[limits.'10.0.0.0/8']\nstreams = 1":            `did you mean streams under [host]`,
		"[lists]\nallow = ['::1', 'example.org']":       `"example.org" is not an address`,
		"profile = ['web']":                             `expected one value`,
		"backend = 'xdp,pf'":                            `"pf" is not one of`,
		"listen = []":                                   `at least one address`,
		"listen = '192.0.2.1'":                          `is not an IP address with a port`,
		"[tls]\ncert_file = 'a'":                        `must be given together`,
		"scope = 'host'\nlisten = ':22'":                `keep_open: port 22`,
		"profile = 'web'\nprofile = 'strict'":           `c.toml:2: `,
		"\nprofile = web":                               `c.toml:2: `,
		"a = 1\nb = 2":                                  `c.toml:2: b: unknown key`,
		strings.Repeat("#", maxFileBytes+1):             `larger than 1 MiB`,
		"listen = " + strings.Repeat("[", 500_000):      `c.toml:1: `,
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50q:\n got %.300v\nwant %s", text, err, want)
		}
	}
}

func TestWhatIsShownReadsBack(t *testing.T) {
	c := mustLoad(t, "backend = 'ipset, xdp'\nscope = 'host'\nkeep_open = []\nnode.address = '192.0.2.1:443'\n"+sample)
	again := mustLoad(t, c.TOML())
	if again.TOML() != c.TOML() || !reflect.DeepEqual(again.Edge.Networks, c.Edge.Networks) || !again.Edge.WholeHost || again.Edge.Services[1].Patterns[0] != c.Edge.Services[1].Patterns[0] {
		t.Errorf("first:\n%s\nthen:\n%s", c.TOML(), again.TOML())
	}
	text, err := json.Marshal(c)
	if err != nil || !strings.Contains(string(text), `"backend":"ipset,xdp"`) || !strings.Contains(string(text), `"100.64.0.0/10":{`) {
		t.Errorf("%s, %v", text, err)
	}
}

func TestEveryLimitHasAKey(t *testing.T) {
	fields := reflect.TypeFor[edge.Limits]().NumField() + reflect.TypeFor[edge.HostLimits]().NumField()
	for _, sec := range new(Config).sections() {
		if sec.name == "limits" || sec.name == "host" {
			fields -= len(sec.settings)
		}
	}
	if fields != 0 {
		t.Errorf("%d more fields than keys", fields)
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	pages, err := filepath.Glob("../../../../docs/*/*.md")
	if err != nil {
		t.Fatal(err)
	}
	var docs []byte
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		docs = append(docs, text...)
	}
	sections := new(Config).sections()
	for _, list := range new(Config).arrays() {
		sections = append(sections, list.blank)
	}
	for _, sec := range sections {
		for _, s := range sec.settings {
			if !strings.Contains(string(docs), "`"+s.key+"`") {
				t.Errorf("%s is missing", s.key)
			}
		}
	}
}

func TestParseNamesTheKeyButNoFile(t *testing.T) {
	_, err := Parse([]byte("network = 'mian'"))
	if _, isFlag := errors.AsType[FlagError](err); err == nil || isFlag || !strings.HasPrefix(err.Error(), `network: "mian" is not`) {
		t.Errorf("got %v", err)
	}
}

func TestSectionsWithoutKeysAreCheckedToo(t *testing.T) {
	for text, valid := range map[string]bool{
		"[limits]": true, `[limits."192.0.2.0/24"]`: true, "host = {}": true,
		"[limit]": false, "limit = {}": false, "[limits.office]": false, "[[site]]": false,
	} {
		if _, err := Parse([]byte(text)); (err == nil) != valid {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestShownURLsKeepTheirSecrets(t *testing.T) {
	c, err := Parse([]byte(`listen = [":443", ":80"]
		lists.block_urls = ["https://me:hunter2@a.example/l", "https://hunter2@b.example", "https://c.example/a@b?x=1&api_key=hunter2&y=2"]`))
	if err != nil {
		t.Fatal(err)
	}
	asJSON, _ := c.MarshalJSON()
	for _, shown := range []string{c.TOML(), string(asJSON)} {
		if strings.Contains(shown, "hunter2") || !strings.Contains(shown, "me:xxxxx@a.example/l") || !strings.Contains(shown, "c.example/a@b") {
			t.Error(shown)
		}
	}
	if w := c.Warnings(); len(w) != 1 || !strings.Contains(w[0], "listen_http") {
		t.Errorf("warnings: %q", w)
	}
}
