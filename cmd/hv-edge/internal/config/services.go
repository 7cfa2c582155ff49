package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge"
)

const mostServices = 32

// The defaults for failures in a log.
const (
	FailureLimit  = 5
	FailureWindow = 10 * time.Minute
)

var (
	// serviceLimits are the keys of [limits] that mean something for a server that keeps its port.
	serviceLimits = []string{
		"ipv4_source_bits", "ipv4_subnet_bits", "ipv6_source_bits", "ipv6_subnet_bits",
		"connections_per_source", "connections_per_subnet", "connections_per_proxy", "attempts_per_source", "attempts_per_subnet", "attempt_window",
		"ladder", "soft_ban", "collapse_after", "subnet_ban_after", "subnet_ban_window", "known_for",
	}
	serviceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,31}$`)
	pattern     = kind[string]{
		parse: func(l literal) (string, error) { return l.text, (&edge.Service{Patterns: []string{l.text}}).Check() },
		show: func(text string) string {
			var quoted strings.Builder
			encoder := json.NewEncoder(&quoted)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(text) // A string always marshals.
			return strings.TrimSpace(quoted.String())
		},
	}
	detector = checkedString(func(text string) (string, error) { return text, (&edge.Service{Detector: text}).Check() })
)

func (c *Config) serviceArray() array {
	defaults := func() edge.Service {
		return edge.Service{Limits: c.Edge.Limits, Limit: FailureLimit, Window: FailureWindow}
	}
	return arrayOf("service", &c.Edge.Services, defaults, func(s *edge.Service) []setting {
		limits := slices.DeleteFunc(limitsSection("", &s.Limits).settings, func(s setting) bool { return !slices.Contains(serviceLimits, s.key) })
		return append([]setting{
			{"name", anyString.at(&s.Name), "what status and bans call it"},
			{"ports", ports.listAt(&s.Ports), "the ports that it listens on, or that are forwarded to it"},
			{"detector", detector.at(&s.Detector), "sshd, postfix, dovecot or access-log; empty is none"},
			{"patterns", pattern.listAt(&s.Patterns), "regular expressions for failures, each with a group named address"},
			{"log", path.at(&s.Log), "the file to read, which may hold a *; empty is the journal"},
			{"limit", integer(1, 10_000).at(&s.Limit), "failures within the window that earn a ban"},
			{"window", period.at(&s.Window), "the window for failures"},
		}, limits...)
	})
}

func (c *Config) crowdSecSection() section {
	s := &c.Edge.CrowdSec
	address := checkedString(func(text string) (string, error) {
		if u, err := url.Parse(text); text != "" && (err != nil || u.Host == "" || u.RawQuery != "" || u.Scheme != "http" && u.Scheme != "https") {
			return "", fmt.Errorf("%.60q is not the address of a local API, such as http://127.0.0.1:8080", text)
		}
		return text, nil
	})
	return section{"crowdsec", []setting{
		{"url", address.at(&s.URL), "CrowdSec's local API, whose bans to enforce; empty is off"},
		{"key_file", path.at(&s.KeyFile), "a file that holds the key from cscli bouncers add"},
		{"every", period.at(&s.Every), "how often to ask for new decisions"},
	}}
}

// giveServicesNetworks lets what a network changes in [limits] win over a service's own keys.
func (c *Config) giveServicesNetworks() {
	e := &c.Edge
	for i := range e.Services {
		s := &e.Services[i]
		s.Networks = map[netip.Prefix]edge.Limits{}
		for prefix, network := range e.Networks {
			merged := s.Limits
			to, from, base := reflect.ValueOf(&merged).Elem(), reflect.ValueOf(network), reflect.ValueOf(e.Limits)
			for field := range to.NumField() {
				if !reflect.DeepEqual(from.Field(field).Interface(), base.Field(field).Interface()) {
					to.Field(field).Set(from.Field(field))
				}
			}
			s.Networks[prefix] = merged
		}
	}
}

// TakeServiceLimits gives c's services what a reload can change of those with the same name in from.
func (c *Config) TakeServiceLimits(from *Config) {
	c.Edge.Services = slices.Clone(c.Edge.Services)
	for _, next := range from.Edge.Services {
		if i := slices.IndexFunc(c.Edge.Services, func(s edge.Service) bool { return s.Name == next.Name }); i >= 0 {
			s := &c.Edge.Services[i]
			s.Limits, s.Networks, s.Limit = next.Limits, next.Networks, next.Limit
		}
	}
}

func (c *Config) checkServices() error {
	e := &c.Edge
	if (e.CrowdSec.URL == "") != (e.CrowdSec.KeyFile == "") {
		return errors.New("crowdsec.url and crowdsec.key_file must be given together")
	}
	if len(e.Services) > mostServices {
		return fmt.Errorf("there may be up to %d services", mostServices)
	}
	if err := c.checkPorts("watch.ports", e.Watch.Ports); err != nil {
		return err
	}
	owners, names := map[uint16]string{}, map[string]bool{}
	for _, port := range e.Watch.Ports {
		owners[port] = "watch.ports"
	}
	for i, s := range e.Services {
		title := "service " + s.Name
		switch {
		case !serviceName.MatchString(s.Name):
			return fmt.Errorf("service number %d needs a name of up to 32 letters, digits, dots, - and _", i+1)
		case names[s.Name] || s.Name == "watched":
			return fmt.Errorf("%s: that name is taken", title)
		case len(s.Ports) == 0:
			return fmt.Errorf("%s: name at least one of its ports", title)
		case s.Log != "" && !s.ReadsLog():
			return fmt.Errorf("%s: log needs a detector or patterns", title)
		}
		names[s.Name] = true
		for _, port := range s.Ports {
			if owner, taken := owners[port]; taken {
				return fmt.Errorf("%s: port %d is also in %s", title, port, owner)
			}
			owners[port] = title
		}
		err := errors.Join(c.checkPorts(title, s.Ports), checkLimits(title, s.Limits))
		for _, prefix := range c.networks() {
			if err == nil {
				err = checkLimits(title+" with "+networkSection(prefix), s.Networks[prefix])
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) checkPorts(title string, ports []uint16) error {
	for _, port := range ports {
		if slices.ContainsFunc(c.Listeners(), func(addr netip.AddrPort) bool { return addr.Port() == port }) {
			return fmt.Errorf("%s: hv-edge itself listens on port %d", title, port)
		}
		if c.Edge.WholeHost && slices.Contains(c.Edge.KeepOpen, port) {
			return fmt.Errorf("%s: port %d is also in keep_open, where no ban covers it", title, port)
		}
	}
	return nil
}
