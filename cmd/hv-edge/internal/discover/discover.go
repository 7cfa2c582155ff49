// Package discover asks outside services what a node on the public network needs
// to know: its own address, and those of the seeds.
package discover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	callTimeout    = 5 * time.Second
	maxAnswerBytes = 64 << 10
)

// Config names the services.
type Config struct {
	// AddressServices answer a GET with the caller's address, as text.
	AddressServices []*url.URL
	// Seeds are DNS names of Hashiverse servers.
	Seeds []string
	// SeedResolvers speak DNS over HTTPS. With none, the system's resolver is used.
	SeedResolvers []*url.URL
}

// Defaults returns the services that the public network uses.
func Defaults() Config {
	https := func(host, path string) *url.URL { return &url.URL{Scheme: "https", Host: host, Path: path} }
	return Config{
		AddressServices: []*url.URL{https("api4.ipify.org", ""), https("ipv4.icanhazip.com", "")},
		Seeds:           []string{"bootstrap.hashiverse.com", "bootstrap.hashiverse.eu", "bootstrap.hashiverse.ch"},
		SeedResolvers:   []*url.URL{https("cloudflare-dns.com", "/dns-query"), https("dns.google", "/dns-query")},
	}
}

// A proxy would show its own address, and a redirect could lead out of TLS.
var client = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true, ForceAttemptHTTP2: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Timeout:       callTimeout,
}

func call(ctx context.Context, method string, service *url.URL, header http.Header, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, service.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := client.Do(request)
	if err != nil {
		// The wrapper only repeats the URL.
		return nil, errors.Unwrap(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("HTTP status %d", response.StatusCode)
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAnswerBytes))
}

// Address returns this host's address as the first service with a valid answer sees it.
func (c Config) Address(ctx context.Context) (netip.Addr, error) {
	var failures []string
	for _, service := range c.AddressServices {
		addr, err := askAddress(ctx, service)
		if err == nil {
			return addr, nil
		}
		failures = append(failures, fmt.Sprintf("%s: %v", service.Host, err))
	}
	return netip.Addr{}, fmt.Errorf("no address service answered (%s)", strings.Join(failures, "; "))
}

func askAddress(ctx context.Context, service *url.URL) (netip.Addr, error) {
	answer, err := call(ctx, http.MethodGet, service, http.Header{"Accept": {"text/plain"}}, nil)
	if err != nil {
		return netip.Addr{}, err
	}
	addr, err := netip.ParseAddr(string(bytes.TrimSpace(answer)))
	if addr = addr.Unmap(); err != nil || !Routable(addr) {
		return netip.Addr{}, fmt.Errorf("%.40q is not a public address", answer)
	}
	return addr, nil
}

// Carriers, VPNs and IPv4-over-IPv6 translators number hosts from these.
var behindNAT = []netip.Prefix{netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("192.0.0.0/24")}

// Routable reports whether addr can be reached without address translation.
func Routable(addr netip.Addr) bool {
	translated := slices.ContainsFunc(behindNAT, func(p netip.Prefix) bool { return p.Contains(addr) })
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !translated && addr.Zone() == ""
}
