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

func (s setting) masked() string {
	if s.key == "patterns" || s.key == "paths" || s.key == "user_agents" {
		return s.value.show()
	}
	return secretInURL.ReplaceAllString(s.value.show(), "${1}${3}xxxxx${2}")
}

// TOML writes every setting, with a comment each, as a file that Load reads back. Secrets in URLs are masked.
func (c *Config) TOML() string {
	var text strings.Builder
	write := func(sec section) {
		if sec.name != "" {
			fmt.Fprintf(&text, "\n[%s]\n", sec.name)
		}
		for _, s := range sec.settings {
			fmt.Fprintf(&text, "%-35s # %s\n", s.key+" = "+s.masked(), s.help)
		}
	}
	for _, sec := range c.sections() {
		write(sec)
	}
	limits := limitsSection("", &c.Edge.Limits)
	own := func(sec section) section {
		sec.settings = slices.DeleteFunc(sec.settings, func(s setting) bool {
			inherited := limits.find(s.key)
			return inherited != nil && s.value.show() == inherited.value.show()
		})
		return sec
	}
	for _, prefix := range c.networks() {
		write(own(limitsSection(networkSection(prefix), new(c.Edge.Networks[prefix]))))
	}
	for _, list := range c.arrays() {
		for _, table := range list.tables() {
			table.name = "[" + list.name + "]"
			write(own(table))
		}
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
	for _, list := range c.arrays() {
		var tables []string
		for _, table := range list.tables() {
			tables = append(tables, objectOf(table).String())
		}
		top.add(list.name, "["+strings.Join(tables, ",")+"]")
	}
	return json.RawMessage(top.String()), nil
}

// jsonObject keeps its members in order, which a map would not.
type jsonObject []string

func objectOf(sec section) (o jsonObject) {
	for _, s := range sec.settings {
		o.add(s.key, s.masked())
	}
	return o
}

func (o *jsonObject) add(key, value string) { *o = append(*o, quote(key)+":"+value) }
func (o jsonObject) String() string         { return "{" + strings.Join(o, ",") + "}" }

// Differences names the keys, such as "host.connections", whose values differ between c and other.
func (c *Config) Differences(other *Config) (keys []string) {
	compare := func(ours, theirs []section) {
		for i, sec := range ours {
			for j, s := range sec.settings {
				if key := strings.TrimPrefix(sec.name+"."+s.key, "."); s.value.show() != theirs[i].settings[j].value.show() && !slices.Contains(keys, key) {
					keys = append(keys, key)
				}
			}
		}
	}
	compare(c.sections(), other.sections())
	for i, list := range c.arrays() {
		if ours, theirs := list.tables(), other.arrays()[i].tables(); len(ours) == len(theirs) {
			compare(ours, theirs)
		} else {
			keys = append(keys, "the [["+list.name+"]] tables")
		}
	}
	if !reflect.DeepEqual(c.Edge.Networks, other.Edge.Networks) {
		keys = append(keys, "the limits of individual networks")
	}
	return keys
}
