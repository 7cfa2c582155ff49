package config

import "path/filepath"

// Source is what settings were made from. Another process can make the same settings from it, whatever the file holds by then.
type Source struct {
	Path  string
	Text  []byte
	Flags []Flag
}

// Load is [Load] without reading the file.
func (s Source) Load() (*Config, error) {
	dir, err := filepath.Abs(filepath.Dir(s.Path))
	if err != nil {
		return nil, err
	}
	given, err := (&reader{path: s.Path, dir: dir}).read(s.Text)
	if err != nil {
		return nil, err
	}
	for _, f := range s.Flags {
		given = append(given, f.assignment())
	}
	c, err := build(s.Path, given)
	if err == nil {
		c.Source = s
	}
	return c, err
}
