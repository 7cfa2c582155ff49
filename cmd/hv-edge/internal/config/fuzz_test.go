package config

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// readsBack checks that what "config show" prints is the same configuration.
func readsBack(t *testing.T, c *Config) {
	if differ := c.Differences(mustLoad(t, c.TOML())); len(differ) > 0 {
		t.Errorf("%v did not read back", differ)
	}
	if _, err := json.Marshal(c); err != nil {
		t.Error(err)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(sample)
	f.Add("a.b = { c = [1, [2], {d = 3}] }\n[[e]]\n'' = 1979-05-27")
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := load(t, text); err == nil {
			readsBack(t, c)
		}
	})
}

// FuzzValue reaches each key's own parser: sizes, durations, addresses, URLs, names and the rest.
func FuzzValue(f *testing.F) {
	var keys []string
	for _, sec := range mustDefault(f).sections() {
		for _, s := range sec.settings {
			var shown string
			if json.Unmarshal([]byte(strings.Trim(s.value.show(), "[]")), &shown) == nil && sec.name != "limits" {
				f.Add(uint(len(keys)), shown)
			}
			keys = append(keys, strings.TrimPrefix(sec.name+"."+s.key, "."))
		}
	}
	for key, value := range map[string]string{
		"upstream": "unix:/run/app.sock", "node.quota": "1.5 GB", "tls.acme_email": "mailto:me@example.org", "tls.acme_for": "Bücher.example.",
		"share.servers": "tls://nats.example:4222", "lists.allow": "::ffff:192.0.2.0/120", "bootstrap": "[2001:db8::1]:443",
		"limits.requests": "1_000", "limits.score_drain": "1e-3", "limits.ladder": "1d 12h",
	} {
		f.Add(uint(slices.Index(keys, key)), value)
	}
	f.Fuzz(func(t *testing.T, key uint, value string) {
		if c, err := load(t, "tls.acme_agree_terms = true\n"+keys[key%uint(len(keys))]+" = "+quote(value)); err == nil {
			readsBack(t, c)
		}
	})
}

func mustDefault(f *testing.F) *Config {
	c, err := Load("")
	if err != nil {
		f.Fatal(err)
	}
	return c
}
