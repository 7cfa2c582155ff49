package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/hv-edge/hv-edge/edge"
)

// Warnings names the settings that are valid, but seldom meant.
func (c *Config) Warnings() []string {
	warnings := []string{}
	if slices.ContainsFunc(c.Edge.Listen, func(addr netip.AddrPort) bool { return addr.Port() == 80 }) {
		warnings = append(warnings, "listen: port 80 would serve TLS, where browsers send plain HTTP; put it in listen_http")
	}
	return append(append(warnings, c.siteWarnings()...), c.ruleWarnings()...)
}

// check finds the mistakes that involve more than one key.
func (c *Config) check() error {
	e := &c.Edge
	if proxies := c.Proxies(); len(e.Listen) == 0 && (proxies && !c.Listens() || !proxies && len(e.Services)+len(e.Watch.Ports) == 0) {
		return errors.New("listen: name at least one address, unless this host has only services to guard")
	}
	for i, addr := range c.Listeners() {
		if addr.Port() != 0 && slices.Contains(c.Listeners()[:i], addr) {
			return fmt.Errorf("listen: %v is named twice", addr)
		}
		if e.WholeHost && slices.Contains(e.KeepOpen, addr.Port()) {
			return fmt.Errorf("keep_open: port %d is one that hv-edge listens on, so bans would never cover it", addr.Port())
		}
	}
	if err := errors.Join(checkUpstream(c.Upstream), c.checkTLS(), c.checkLists(), c.checkSites(), c.checkRules()); err != nil {
		return err
	}
	if err := checkLimits("limits", e.Limits); err != nil {
		return err
	}
	for _, prefix := range c.networks() {
		if err := checkLimits(networkSection(prefix), e.Networks[prefix]); err != nil {
			return err
		}
	}
	return c.checkServices()
}

func checkLimits(section string, l edge.Limits) error {
	switch {
	case l.IPv4SubnetBits > l.IPv4SourceBits:
		return fmt.Errorf("%s.ipv4_subnet_bits must not exceed ipv4_source_bits", section)
	case l.IPv6SubnetBits > l.IPv6SourceBits:
		return fmt.Errorf("%s.ipv6_subnet_bits must not exceed ipv6_source_bits", section)
	case len(l.Ladder) == 0 || !slices.IsSorted(l.Ladder):
		return fmt.Errorf("%s.ladder needs at least one duration, and none shorter than the one before", section)
	}
	return nil
}
