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
	// blank has the keys of a table that belongs to no configuration.
	blank section
}

// arrayOf binds an array to a slice.
func arrayOf[T any](name string, field *[]T, defaults func() T, settings func(*T) []setting) array {
	return array{
		name: name, blank: section{name, settings(new(T))},
		add: func() { *field = append(*field, defaults()) },
		tables: func() (tables []section) {
			for i := range *field {
				tables = append(tables, section{name, settings(&(*field)[i])})
			}
			return tables
		},
	}
}

func (c *Config) arrays() []array { return []array{c.serviceArray()} }

// assignInArray takes a heading or a key. Keys follow their heading, so they belong to the last table.
func (c *Config) assignInArray(a assignment) error {
	arrays := c.arrays()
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
	tables := arrays[at].tables()
	if s := arrays[at].blank.find(a.path[1]); s == nil || len(a.path) > 2 || a.isTable || len(tables) == 0 {
		if best, _ := arrays[at].blank.nearest(a.path[1]); best != "" && best != a.path[1] {
			return fmt.Errorf("unknown key; did you mean %s?", best)
		}
		return fmt.Errorf("unknown key; [[%s]] takes %s", a.path[0], arrays[at].blank.keys())
	}
	return tables[len(tables)-1].find(a.path[1]).value.set(a.literal)
}
