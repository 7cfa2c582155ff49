// Package sites finds the upstream and the certificate of a name.
package sites

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/hv-edge/hv-edge/edge/internal/certs"
	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/upstream"
)

// Config describes a site.
type Config struct {
	// Names are spelt as [ParseName] does. A wildcard stands for one label.
	Names    []string
	Upstream upstream.Config
	// Without CertFile and KeyFile, each name's certificate is ordered if the authority's terms are agreed to.
	CertFile, KeyFile string
}

// ParseName reads a DNS name, which may begin with "*.", or an IP address.
func ParseName(text string) (string, error) {
	rest, wildcard := strings.CutPrefix(text, "*.")
	name, err := certs.ParseName(rest)
	if err != nil || name == certs.PublicAddress {
		return "", fmt.Errorf("%.60q is not a name such as example.org or *.example.org", text)
	}
	if wildcard {
		return "*." + name, nil
	}
	return name, nil
}

// Host returns the name in a Host header, as sites spell it. Like nginx, it ignores whatever follows the name.
func Host(header string) string {
	end := ":"
	if strings.HasPrefix(header, "[") {
		header, end = header[1:], "]"
	}
	name, _, _ := strings.Cut(header, end)
	return strings.ToLower(strings.TrimSuffix(name, "."))
}

// Server is an upstream, which several sites may share.
type Server struct {
	Proxy *upstream.Proxy
	Queue *fair.Queue
}

// Site is a site in service.
type Site struct {
	Config
	Server
	// responses are counted by their first digit.
	responses *[6]atomic.Uint64
}

// Count notes a response.
func (s *Site) Count(status int) { s.responses[min(status/100, 5)].Add(1) }

type named struct {
	site *Site
	// source is nil for the default certificate.
	source *certs.Source
}

type edition struct {
	sites   []*Site
	byName  map[string]named
	proxies map[proxyKey]Server
	queues  []*fair.Queue
}

// proxyKey lets the sites of one upstream share its connections.
type proxyKey struct {
	upstream.Config
	address, roots string
}

// Table is safe for concurrent use. Call Change first.
type Table struct {
	*certs.Set
	Sockets *upstream.Sockets
	Read    certs.ReadFunc
	Log     *slog.Logger

	current atomic.Pointer[edition]
}

// Change replaces the sites and reloads the certificates. After an error, the old ones stay.
// Requests in flight finish where they began.
func (t *Table) Change(secure certs.Config, configs []Config) error {
	old, next := t.current.Load(), &edition{byName: map[string]named{}, proxies: map[proxyKey]Server{}}
	if old == nil {
		old = new(edition)
	}
	var needs []certs.Need
	for _, c := range configs {
		site := &Site{Config: c, responses: new([6]atomic.Uint64)}
		if before := old.byName[c.Names[0]].site; before != nil && before.Names[0] == c.Names[0] {
			site.responses = before.responses
		}
		var err error
		if site.Server, err = t.server(c.Upstream, old, next); err != nil {
			return fmt.Errorf("site %s: %w", c.Names[0], err)
		}
		for _, name := range c.Names {
			needs = append(needs, secure.Need(name, c.CertFile, c.KeyFile))
		}
		next.sites = append(next.sites, site)
	}
	sources, err := t.Set.Change(secure, needs)
	if err != nil {
		return err
	}
	for _, site := range next.sites {
		for _, name := range site.Names {
			next.byName[name] = named{site, sources[secure.Need(name, site.CertFile, site.KeyFile)]}
		}
	}
	t.current.Store(next)
	return nil
}

func (t *Table) server(c upstream.Config, old, next *edition) (s Server, err error) {
	var roots []byte
	if c.CAFile != "" {
		if roots, err = t.Read(c.CAFile); err != nil {
			return s, err
		}
	}
	key := proxyKey{c, c.URL.String(), string(roots)}
	key.URL = nil
	if s = cmp.Or(next.proxies[key], old.proxies[key]); s.Proxy == nil {
		s.Queue = new(fair.Queue)
		s.Proxy, err = upstream.NewSharing(c, roots, t.Sockets, t.Log)
	}
	if next.proxies[key].Proxy == nil {
		next.proxies[key], next.queues = s, append(next.queues, s.Queue)
	}
	return s, err
}

// Queues returns that of each upstream. The caller must not change the list.
func (t *Table) Queues() []*fair.Queue { return t.current.Load().queues }

func (t *Table) find(name string) named {
	byName := t.current.Load().byName
	found, exact := byName[name]
	if dot := strings.IndexByte(name, '.'); !exact && dot > 0 && len(byName) > 0 {
		return byName["*"+name[dot:]]
	}
	return found
}

// Empty reports that there is no site.
func (t *Table) Empty() bool { return len(t.current.Load().sites) == 0 }

// Asked returns the name that a handshake asks for. A client sends none for an address.
func Asked(serverName string, local netip.Addr) string {
	if serverName == "" {
		return local.String()
	}
	return Host(serverName)
}

// Find returns nil for a name that belongs to no site.
func (t *Table) Find(name string) *Site { return t.find(name).site }

// Certificate returns the one for a name. Until its own has been issued, that is the default one.
func (t *Table) Certificate(name string) *tls.Certificate { return t.sourceOf(name).Current() }

func (t *Table) sourceOf(name string) *certs.Source {
	if source := t.find(name).source; source != nil && source.Current() != nil {
		return source
	}
	return t.Source
}

// Serves reports whether a connection that asked for serverName may carry requests for host.
func (t *Table) Serves(serverName, host string) bool {
	return serverName == host || t.Find(serverName) == nil && t.Find(host) == nil || t.Certificate(serverName).Leaf.VerifyHostname(host) == nil
}
