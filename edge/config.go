package edge

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/enforcer"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/lists"
	"github.com/hv-edge/hv-edge/edge/internal/services"
	"github.com/hv-edge/hv-edge/edge/internal/share"
	"github.com/hv-edge/hv-edge/edge/internal/upstream"
	"github.com/hv-edge/hv-edge/kernel"
)

type (
	// Limits are the settings that can differ from one network to another.
	Limits = limits.Limits
	// HostLimits are the settings that exist once for the whole edge.
	HostLimits = limits.Host
	// TLS says which certificate to serve.
	TLS = certs.Config
	// Service is a server that keeps its own ports.
	Service = services.Service
	// CrowdSec is a local API whose bans are enforced here.
	CrowdSec = enforcer.CrowdSec
)

// Profile returns the defaults called name: strict, hashiverse or web. Start
// from one: zero limits admit no one.
func Profile(name string) (Limits, HostLimits, error) { return limits.Profile(name) }

// ParsePrefix reads an address or a CIDR prefix, and returns it as the edge
// keeps it: without host bits, and with IPv4-mapped addresses as IPv4.
func ParsePrefix(text string) (netip.Prefix, error) { return cidr.Parse(text) }

// ParseDuration reads 90s, 15m, 7d or 1d12h, up to 100 years, as in a verdict's "for".
func ParseDuration(text string) (time.Duration, error) { return limits.ParseDuration(text) }

// Config describes an edge.
type Config struct {
	Listen []netip.AddrPort
	// ListenHTTP redirects to HTTPS, and serves what a trusted proxy has decrypted.
	ListenHTTP []netip.AddrPort
	// StateDir must exist. Only one edge can use it at a time.
	StateDir string
	TLS      TLS

	// HTTP3 serves QUIC on the same ports. It is ignored with ProxyProtocol.
	HTTP3 bool
	// Mode is the one at start. Empty is normal.
	Mode control.ModeName

	Limits Limits
	// Networks replaces Limits for addresses in these prefixes. The longest match wins.
	Networks map[netip.Prefix]Limits
	Host     HostLimits

	Lists Lists

	// A name that no site has goes to the handler.
	Sites []Site
	Rules []Rule
	// BanProbes adds the rule "probes", unless one has that name.
	BanProbes bool
	AccessLog AccessLog
	// ProxyProtocol admits only trusted proxies, and takes each connection's client from a PROXY header.
	ProxyProtocol bool
	// ForwardedFor takes each request's client from a trusted proxy's X-Forwarded-For.
	ForwardedFor bool
	// Proxying sets descriptors aside for the sockets of [NewProxy]'s handler.
	Proxying bool

	Watch    Watch
	Services []Service
	// LogParser is a command that calls [ParseLogs] on its standard input. Without one, logs are parsed in this process.
	LogParser []string
	CrowdSec  CrowdSec
	Share     Share

	History History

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

// Upstream describes an HTTP server to pass requests to.
type Upstream = upstream.Config

// ParseUpstream reads http://HOST, https://HOST, h2c://HOST or unix:PATH.
func ParseUpstream(text string) (*url.URL, error) { return upstream.ParseURL(text) }

// NewProxy returns a handler, for [Edge.Serve], that passes requests to an upstream.
func NewProxy(config Upstream, log *slog.Logger) (http.Handler, error) {
	p, err := upstream.New(config, int(limits.UpstreamSockets(descriptorLimit())), log)
	if err != nil {
		return nil, fmt.Errorf("upstream: %w", err)
	}
	return p, nil
}

// CheckFiles reads the lists and the certificate as Open would, and changes nothing.
func (c *Config) CheckFiles() error {
	now := time.Now()
	_, err := lists.New(lists.Config{MostBlocked: bans.MaxListed, MostAllowed: c.Host.ListEntries}).Prepare(now, c.Lists.wanted(now))
	if path := c.AccessLog.Path; path != "" {
		if _, failure := os.Stat(filepath.Dir(path)); failure != nil {
			err = errors.Join(err, fmt.Errorf("access_log: %w", failure))
		}
	}
	if c.CrowdSec.URL != "" {
		_, failure := os.ReadFile(c.CrowdSec.KeyFile)
		err = errors.Join(err, failure)
	}
	return errors.Join(c.TLS.Check(), c.checkSites(), c.Share.Check(), checkGeoFiles(c.History.GeoFiles), err)
}

func (c *Config) wantedLists(now time.Time) []*lists.List {
	wanted := c.Lists.wanted(now)
	if c.CrowdSec.URL != "" {
		wanted = append(wanted, &lists.List{Spec: c.CrowdSec.List()})
	}
	return wanted
}

// Watch describes servers that own their ports, and are guarded from outside.
type Watch struct {
	Ports []uint16
	// Every is how often their sockets, and the followed ipset, are read.
	Every time.Duration
	// FollowIpset takes the entries of the set called Ipset as bans.
	FollowIpset bool
	Ipset       string
}

// Share says where bans are shared with other hosts, and how far their bans are trusted.
type Share = share.Config

// ParseShareServer reads a NATS server's address, which must use TLS unless it is on loopback.
func ParseShareServer(text string) (*url.URL, error) { return share.ParseServer(text) }
