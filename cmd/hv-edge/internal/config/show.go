package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// secretInURL finds a password, a token in place of a user, and a query's key or token.
var secretInURL = regexp.MustCompile(`(?i)(://(?:[^/:@"]*:)?)[^/"]+(@)|((?:key|token|secret|password|sig|signature)=)[^"\\]+`)

func masked(shown string) string { return secretInURL.ReplaceAllString(shown, "${1}${3}xxxxx${2}") }

// TOML writes every setting, with a comment each, as a file that Load reads back. Secrets in URLs are masked.
func (c *Config) TOML() string {
	var text strings.Builder
	write := func(sec section) {
		if sec.name != "" {
			fmt.Fprintf(&text, "\n[%s]\n", sec.name)
		}
		for _, s := range sec.settings {
			fmt.Fprintf(&text, "%-35s # %s\n", s.key+" = "+masked(s.value.show()), s.help)
		}
	}
	for _, sec := range c.sections() {
		write(sec)
	}
	inherited := limitsSection("", &c.Edge.Limits)
	for _, prefix := range c.networks() {
		sec := limitsSection(networkSection(prefix), new(c.Edge.Networks[prefix]))
		sec.settings = slices.DeleteFunc(sec.settings, func(s setting) bool { return s.value.show() == inherited.find(s.key).value.show() })
		write(sec)
	}
	return text.String()
}

// MarshalJSON writes every setting, nested as in the file.
func (c *Config) MarshalJSON() ([]byte, error) {
	var top jsonObject
	for _, sec := range c.sections() {
		object := objectOf(sec)
		if sec.name == "" {
			top = object
			continue
		}
		if sec.name == "limits" {
			for _, prefix := range c.networks() {
				object.add(prefix.String(), objectOf(limitsSection("", new(c.Edge.Networks[prefix]))).String())
			}
		}
		top.add(sec.name, object.String())
	}
	return json.RawMessage(top.String()), nil
}

// jsonObject keeps its members in order, which a map would not.
type jsonObject []string

func objectOf(sec section) (o jsonObject) {
	for _, s := range sec.settings {
		o.add(s.key, masked(s.value.show()))
	}
	return o
}

func (o *jsonObject) add(key, value string) { *o = append(*o, quote(key)+":"+value) }
func (o jsonObject) String() string         { return "{" + strings.Join(o, ",") + "}" }

// Differences names the keys, such as "host.connections", whose values differ between c and other.
func (c *Config) Differences(other *Config) (keys []string) {
	theirs := other.sections()
	for i, sec := range c.sections() {
		for j, s := range sec.settings {
			if s.value.show() != theirs[i].settings[j].value.show() {
				keys = append(keys, strings.TrimPrefix(sec.name+"."+s.key, "."))
			}
		}
	}
	if !reflect.DeepEqual(c.Edge.Networks, other.Edge.Networks) {
		keys = append(keys, "the limits of individual networks")
	}
	return keys
}
