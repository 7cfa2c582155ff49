package config

import (
	"reflect"
	"strings"
)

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
		keys = append(keys, "the limits of single networks")
	}
	return keys
}
