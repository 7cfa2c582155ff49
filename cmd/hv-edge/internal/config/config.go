// Package config reads, checks and prints hv-edge's settings.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/discover"
	"github.com/hv-edge/hv-edge/edge"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/node"
)

// DefaultPath is read when no file is named, if it exists.
const DefaultPath = "/etc/hv-edge/hv-edge.toml"

// Config is the effective settings.
type Config struct {
	// Path is the file that was read, if any.
	Path    string
	Source  Source
	Profile string
	Edge    edge.Config
	Node    node.Config
	// Discover names the services that the main network needs.
	Discover discover.Config
	// Upstream takes the node's place if its URL is set.
	Upstream  edge.Upstream
	Metrics   netip.AddrPort
	LogFormat string
}

// Flag is a command-line flag that overrides the top-level key of the same name.
type Flag struct {
	Key    string
	Values []string
}

// Load applies the file at path, if path is not empty, and then the flags, to
// the defaults of the profile that they choose. It reports every mistake it finds.
func Load(path string, flags ...Flag) (*Config, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return Source{path, text, flags}.Load()
}

// Parse is Load for text that is in no file. Its errors name only the key.
func Parse(text []byte) (*Config, error) {
	given, err := (&reader{}).read(text)
	if err != nil {
		return nil, err
	}
	return build("", given)
}

func build(path string, given []assignment) (_ *Config, err error) {
	c := &Config{
		Path: path, Upstream: edge.Upstream{Timeout: 2 * time.Minute},
		Metrics: netip.MustParseAddrPort("127.0.0.1:9477"), LogFormat: "text",
		Edge: edge.Config{
			History: defaultHistory(), Share: defaultShare(), Lists: edge.Lists{Refresh: 6 * time.Hour},
			CrowdSec: edge.CrowdSec{Every: 2 * time.Second}, LogParser: []string{"/proc/self/exe", "logs", "parse"},
			Listen: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:8443")},
			HTTP3:  true, Mode: control.Normal, TLS: defaultTLS(),
			Watch:    edge.Watch{Every: 500 * time.Millisecond, Ipset: "hashiverse_ddos_blacklist"},
			KeepOpen: []uint16{22},
			PinDir:   defaultPinDir(),
			Networks: map[netip.Prefix]edge.Limits{},
		},
		Node: node.Defaults(), Discover: discover.Defaults(),
	}
	// The profile comes before the limits that it presets, and those before the networks that inherit them.
	var mistakes []error
	apply := func(selected func(assignment) bool, assign func(assignment) error) {
		for _, a := range given {
			if !selected(a) {
				continue
			}
			if err := assign(a); err != nil {
				mistakes = append(mistakes, a.locate(err))
			}
		}
	}
	isKey := func(a assignment) bool { return !a.isTable && !a.inArray }
	apply(func(a assignment) bool { return a.isTable && !a.inArray }, c.checkHeading)
	apply(func(a assignment) bool { return isKey(a) && len(a.path) == 1 }, c.assign)
	has := func(key string) bool {
		return slices.ContainsFunc(given, func(a assignment) bool { return a.path[0] == key })
	}
	if c.Upstream.URL != nil || len(c.Edge.Listen) == 0 || has("site") {
		c.Profile = cmp.Or(c.Profile, "web")
	}
	if c.Profile = cmp.Or(c.Profile, "hashiverse"); !has("ban_probes") {
		c.Edge.BanProbes = c.Profile == "web"
	}
	if c.Edge.Limits, c.Edge.Host, err = edge.Profile(c.Profile); err != nil {
		return nil, err
	}
	// Only our own QUIC can earn a larger budget, so this one would throttle other servers'.
	if len(c.Edge.Listen) == 0 {
		c.Edge.Host.Datagrams = 0
	}
	apply(func(a assignment) bool { return isKey(a) && len(a.path) == 2 }, c.assign)
	apply(func(a assignment) bool { return isKey(a) && len(a.path) > 2 }, c.assignNetwork)
	arrays := c.arrays()
	apply(func(a assignment) bool { return a.inArray }, func(a assignment) error { return c.assignInArray(arrays, a) })
	c.giveServicesNetworks()
	if mistakes != nil {
		return nil, errors.Join(mistakes...)
	}
	if err := c.check(); err != nil {
		if path != "" {
			err = fmt.Errorf("%s: %w", path, err)
		}
		return nil, err
	}
	return c, nil
}

func (c *Config) assign(a assignment) error {
	section, key := strings.Join(a.path[:len(a.path)-1], "."), a.path[len(a.path)-1]
	for _, sec := range c.sections() {
		if s := sec.find(key); s != nil && sec.name == section {
			return s.value.set(a.literal)
		}
	}
	return c.unknownKey(key)
}

// checkHeading refuses a misspelt section, even one that holds no key.
func (c *Config) checkHeading(a assignment) error {
	if len(a.path) == 2 && a.path[0] == "limits" {
		_, err := edge.ParsePrefix(a.path[1])
		return err
	}
	if slices.ContainsFunc(c.sections()[1:], func(sec section) bool { return sec.name == strings.Join(a.path, ".") }) {
		return nil
	}
	return c.unknownSection()
}

func (c *Config) unknownSection() error {
	var names []string
	for _, sec := range c.sections()[1:] {
		names = append(names, sec.name)
	}
	for _, list := range c.arrays() {
		names = append(names, "[["+list.name+"]]")
	}
	return fmt.Errorf("unknown section; there are %s", strings.Join(names, ", "))
}

func (c *Config) assignNetwork(a assignment) error {
	if a.path[0] != "limits" {
		return c.unknownKey(a.path[len(a.path)-1])
	}
	prefix, err := edge.ParsePrefix(a.path[1])
	if err != nil || len(a.path) > 3 {
		return errors.Join(err, errors.New(`a network's limits go under a heading such as [limits."192.0.2.0/24"]`))
	}
	l, ok := c.Edge.Networks[prefix]
	if !ok {
		l = c.Edge.Limits
	}
	s := limitsSection("", &l).find(a.path[2])
	if s == nil {
		return c.unknownKey(a.path[2])
	}
	err = s.value.set(a.literal)
	c.Edge.Networks[prefix] = l
	return err
}

func (c *Config) unknownKey(key string) error {
	best, nearest, sections := "", len(key), c.sections()
	for _, list := range c.arrays() {
		sections = append(sections, section{"[" + list.name + "]", list.blank.settings})
	}
	for _, sec := range sections {
		if similar, distance := sec.nearest(key); similar != "" && distance < nearest {
			best, nearest = fmt.Sprintf("%s under [%s]", similar, sec.name), distance
			if sec.name == "" {
				best = similar + " at the top of the file, above any [section]"
			}
		}
	}
	if best == "" {
		return errors.New(`unknown key; "hv-edge config show" lists them all`)
	}
	return fmt.Errorf("unknown key; did you mean %s?", best)
}

func (c *Config) networks() []netip.Prefix {
	return slices.SortedFunc(maps.Keys(c.Edge.Networks), netip.Prefix.Compare)
}

// Listeners returns the addresses in listen and listen_http.
func (c *Config) Listeners() []netip.AddrPort { return slices.Concat(c.Edge.Listen, c.Edge.ListenHTTP) }

// Listens reports whether there is any.
func (c *Config) Listens() bool { return len(c.Listeners()) > 0 }

// Proxies reports whether there is an upstream or a site.
func (c *Config) Proxies() bool { return c.Upstream.URL != nil || len(c.Edge.Sites) > 0 }

// RunsNode reports whether the node gets the requests that no site does.
func (c *Config) RunsNode() bool { return c.Upstream.URL == nil && len(c.Edge.Listen) > 0 }

func networkSection(prefix netip.Prefix) string { return fmt.Sprintf("limits.%q", prefix) }
