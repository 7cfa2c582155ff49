package edge

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/kernel"
)

type (
	// Limits are the settings that can differ from one network to another.
	Limits = limits.Limits
	// HostLimits are the settings that exist once for the whole edge.
	HostLimits = limits.Host
)

// Profile returns the defaults called name: strict, hashiverse or web. Start
// from one: zero limits admit no one.
func Profile(name string) (Limits, HostLimits, error) { return limits.Profile(name) }

// ParsePrefix reads an address or a CIDR prefix, and returns it as the edge
// keeps it: without host bits, and with IPv4-mapped addresses as IPv4.
func ParsePrefix(text string) (netip.Prefix, error) { return address.ParsePrefix(text) }

// Config describes an edge.
type Config struct {
	Listen []netip.AddrPort
	// StateDir must exist. Only one edge can use it at a time.
	StateDir string
	// CertFile and KeyFile are PEM files. Without them the edge signs its own certificate.
	CertFile, KeyFile string

	Limits Limits
	// Networks replaces Limits for addresses in these prefixes. The longest match wins.
	Networks map[netip.Prefix]Limits
	Host     HostLimits

	Allow, Block, TrustedProxies List

	// Layers must all work. Nil takes what the host offers, and an empty list uses none.
	Layers []kernel.Layer
	// WholeHost makes a ban cover everything but the KeepOpen ports, and not
	// just the ports in Listen.
	WholeHost bool
	KeepOpen  []uint16
	// PinDir is where XDP keeps its state, on a BPF file system.
	PinDir string

	// Logger may be nil, for silence.
	Logger *slog.Logger
}

// List is a set of prefixes, given directly or in a file that is followed as it changes.
type List struct {
	Prefixes []netip.Prefix
	File     string
}

// CheckFiles reads the lists and the certificate as Open would, and changes nothing.
func (c *Config) CheckFiles() (err error) {
	if c.CertFile != "" {
		_, err = c.loadCertificate()
	}
	for _, list := range []List{c.Allow, c.Block, c.TrustedProxies} {
		err = errors.Join(err, new(listSource).open(list, c.Host.ListEntries))
	}
	return err
}

func (c *Config) loadCertificate() (tls.Certificate, error) {
	certificate, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	if err != nil {
		err = fmt.Errorf("certificate %s with key %s: %w", c.CertFile, c.KeyFile, err)
	}
	return certificate, err
}
