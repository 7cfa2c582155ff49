package rpc

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// Transport carries one request envelope to a server and brings back the
// response envelope, which may be up to limit bytes.
type Transport interface {
	Exchange(ctx context.Context, to netip.AddrPort, request []byte, limit int) ([]byte, error)
}

// A response with PaceHeader set to PaceFree comes from a server that does not
// score its callers as stock servers do.
const (
	PaceHeader = "Hv-Pace"
	PaceFree   = "free"
)

// PacedTransport is a Transport that also tells whether a response had PaceHeader.
type PacedTransport interface {
	ExchangePaced(ctx context.Context, to netip.AddrPort, request []byte, limit int) (response []byte, lenient bool, err error)
}

// StatusError is an HTTP answer that carries no envelope.
type StatusError int

func (e StatusError) Error() string {
	return fmt.Sprintf("server answered HTTP %d %s", int(e), http.StatusText(int(e)))
}

// DialFunc opens a connection, like net.Dialer.DialContext.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// HTTPS is the Transport of the real network. It uses no proxy and follows no redirect.
type HTTPS struct {
	transport *http.Transport
	trust     *trust
}

// NewHTTPS returns a transport that connects with dial, or directly if that is nil.
func NewHTTPS(dial DialFunc) *HTTPS {
	if dial == nil {
		dial = (&net.Dialer{Timeout: 10 * time.Second}).DialContext
	}
	trusted := &trust{dial: dial, until: map[string]time.Time{}}
	return &HTTPS{trust: trusted, transport: &http.Transport{
		DialTLSContext:         trusted.connect,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		MaxConnsPerHost:        4, // stock servers refuse a fifth
		MaxIdleConns:           64,
		IdleConnTimeout:        5 * time.Second, // within their 8 s limit on waiting for headers
		MaxResponseHeaderBytes: 16 << 10,
	}}
}

// Exchange posts the request.
func (h *HTTPS) Exchange(ctx context.Context, to netip.AddrPort, request []byte, limit int) ([]byte, error) {
	response, _, err := h.ExchangePaced(ctx, to, request, limit)
	return response, err
}

// ExchangePaced implements PacedTransport.
func (h *HTTPS) ExchangePaced(ctx context.Context, to netip.AddrPort, request []byte, limit int) ([]byte, bool, error) {
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+to.String()+"/", bytes.NewReader(request))
	if err != nil {
		return nil, false, err
	}
	response, err := h.transport.RoundTrip(post)
	if err != nil {
		return nil, false, err
	}
	defer response.Body.Close()
	body, err := readBody(response, limit)
	return body, response.Header.Get(PaceHeader) == PaceFree, err
}

func readBody(response *http.Response, limit int) ([]byte, error) {
	if response.StatusCode != http.StatusOK {
		return nil, StatusError(response.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, int64(limit)+1))
	if err != nil {
		return nil, fmt.Errorf("reading the response: %w", err)
	}
	if len(body) > limit {
		return nil, fmt.Errorf("response is over the limit of %d bytes", limit)
	}
	return body, nil
}

// Close closes the connections that are not in use.
func (h *HTTPS) Close() { h.transport.CloseIdleConnections() }
