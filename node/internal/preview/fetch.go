// Package preview fetches a public web page's title and picture for a client.
package preview

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/server"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	poolSize     = 4
	maxPage      = 2 << 20
	maxRedirects = 3
	maxAddresses = 4 // of one name, tried in turn

	dialTimeout  = time.Second
	fetchTimeout = 3 * time.Second
)

// Config describes a Fetcher. Tests set the last three fields.
type Config struct {
	Bits     uint8 // that a request costs
	Disabled bool
	Logger   *slog.Logger

	Resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial    rpc.DialFunc
	Roots   *x509.CertPool
}

// Fetcher is safe for concurrent use.
type Fetcher struct {
	config Config
	client *http.Client
	pool   chan struct{}
}

// New returns a fetcher.
func New(config Config) *Fetcher {
	if config.Resolve == nil {
		config.Resolve = net.DefaultResolver.LookupNetIP
	}
	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	}
	f := &Fetcher{config: config, pool: make(chan struct{}, poolSize)}
	f.client = &http.Client{
		Transport: &http.Transport{
			DialContext:            f.dial,
			TLSClientConfig:        &tls.Config{RootCAs: config.Roots},
			TLSHandshakeTimeout:    fetchTimeout,
			DisableKeepAlives:      true,
			MaxResponseHeaderBytes: 64 << 10,
		},
		CheckRedirect: func(next *http.Request, before []*http.Request) error {
			if len(before) > maxRedirects {
				return errors.New("too many redirects")
			}
			return checkURL(next.URL)
		},
	}
	return f
}

// Handle answers a URLPreview request. Its errors never say what a name
// resolved to, or how a host answered.
func (f *Fetcher) Handle(ctx context.Context, request *server.Request) ([]byte, error) {
	if err := request.Demand(f.config.Bits); err != nil {
		return nil, err
	}
	var asked struct {
		URL string `json:"url"`
	}
	if err := request.DecodePrefixed(&asked); err != nil {
		return nil, err
	}
	if f.config.Disabled {
		return nil, &rpc.Failure{Message: "previews are turned off here"}
	}
	select {
	case f.pool <- struct{}{}:
		defer func() { <-f.pool }()
	default:
		return nil, &rpc.Failure{Message: "too many previews at once"}
	}
	page, err := f.fetch(ctx, asked.URL)
	if err != nil {
		f.config.Logger.Debug("preview failed", "error", err)
		return nil, &rpc.Failure{Message: "no preview for that URL"}
	}
	return json.Marshal(page)
}

func (f *Fetcher) fetch(ctx context.Context, address string) (Page, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	get, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return Page{}, err
	}
	if err := checkURL(get.URL); err != nil {
		return Page{}, err
	}
	get.Header.Set("User-Agent", "hashiverse-preview/1.0")
	response, err := f.client.Do(get)
	if err != nil {
		return Page{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return Page{}, rpc.StatusError(response.StatusCode)
	}
	return parse(io.LimitReader(response.Body, maxPage), response.Request.URL), nil
}

func checkURL(u *url.URL) error {
	_, notLiteral := netip.ParseAddr(u.Hostname())
	if u.Scheme != "https" || u.User != nil || u.Hostname() == "" || notLiteral == nil ||
		cmp.Or(u.Port(), "443") != "443" || len(u.String()) > maxURL {
		return errors.New("want https, a host name, port 443 and no user")
	}
	return nil
}

// dial connects to the very addresses that it checked, so a name cannot change
// its meaning in between.
func (f *Fetcher) dial(ctx context.Context, _, address string) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout) // net/http lets a dial outlive its request
	defer cancel()
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ips, err := f.config.Resolve(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	if len(ips) == 0 || slices.ContainsFunc(ips, func(ip netip.Addr) bool { return !wire.IsPublic(ip) }) {
		return nil, fmt.Errorf("%q has an address that is not public", host)
	}
	for _, ip := range ips[:min(len(ips), maxAddresses)] {
		if conn, err = f.config.Dial(ctx, "tcp", netip.AddrPortFrom(ip.Unmap(), 443).String()); err == nil {
			break
		}
	}
	return conn, err
}
