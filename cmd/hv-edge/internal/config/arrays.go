package config

import (
	"fmt"
	"slices"
)

// array is a section that may be repeated, as [[name]].
type array struct {
	name string
	// add appends a table with its defaults. It runs once [limits] has been read.
	add func()
	// tables lists every key of each, bound to its field.
	tables func() []section
	// last is the latest of them, if there is one.
	last func() (section, bool)
	// blank has the keys of a table that belongs to no configuration.
	blank section
}

// arrayOf binds an array to a slice.
func arrayOf[T any](name string, field *[]T, defaults func() T, settings func(*T) []setting) array {
	return array{
		name: name, blank: section{name, settings(new(T))},
		add: func() { *field = append(*field, defaults()) },
		last: func() (section, bool) {
			if len(*field) == 0 {
				return section{}, false
			}
			return section{name, settings(&(*field)[len(*field)-1])}, true
		},
		tables: func() (tables []section) {
			for i := range *field {
				tables = append(tables, section{name, settings(&(*field)[i])})
			}
			return tables
		},
	}
}

func (c *Config) arrays() []array { return []array{c.siteArray(), c.ruleArray(), c.serviceArray()} }

// assignInArray takes a heading or a key. Keys follow their heading, so they belong to the last table.
func (c *Config) assignInArray(arrays []array, a assignment) error {
	at := slices.IndexFunc(arrays, func(list array) bool { return list.name == a.path[0] })
	switch {
	case at < 0 && a.isTable:
		return c.unknownSection()
	case at < 0:
		return c.unknownKey(a.path[len(a.path)-1])
	case a.isTable && len(a.path) == 1:
		arrays[at].add()
		return nil
	}
	table, begun := arrays[at].last()
	if s := arrays[at].blank.find(a.path[1]); s == nil || len(a.path) > 2 || a.isTable || !begun {
		if best, _ := arrays[at].blank.nearest(a.path[1]); best != "" && best != a.path[1] {
			return fmt.Errorf("unknown key; did you mean %s?", best)
		}
		return fmt.Errorf("unknown key; [[%s]] takes %s", a.path[0], arrays[at].blank.keys())
	}
	return table.find(a.path[1]).value.set(a.literal)
}
