// Package upstream passes requests to an upstream HTTP server.
package upstream

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

const logEvery = 20 * time.Second

// Config describes an upstream.
type Config struct {
	// URL is http://HOST, https://HOST, unix:PATH, or h2c://HOST for HTTP/2 without TLS.
	URL *url.URL
	// CAFile, if set, holds the certificates that an https upstream is checked against.
	CAFile string
	// ServerName, if set, is the name that an https upstream is asked for and must prove, in place of the URL's.
	ServerName string
	// Timeout bounds the wait for a response's headers, and for the upstream to take more of an upload.
	Timeout time.Duration
	// TrustVerdicts lets the upstream's Hv-Verdict header through to the edge.
	TrustVerdicts bool
}

// ParseURL reads an upstream's address.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@") && (err != nil || u.Scheme != "unix" && u.Path == ""), err == nil && (u.User != nil || u.RawQuery != "" || u.Fragment != ""):
		return nil, errors.New("an upstream's address takes no credentials, query or fragment")
	case err != nil:
	case u.Scheme == "unix" && u.Host == "" && u.Path != "":
		return u, nil
	case (u.Scheme == "http" || u.Scheme == "https" || u.Scheme == "h2c") && u.Hostname() != "":
		if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
			return nil, fmt.Errorf("the port %.20s is not from 1 to 65535", u.Port())
		}
		return u, nil
	}
	return nil, fmt.Errorf("%.80q is not an upstream, such as http://127.0.0.1:8080, https://app.internal or unix:/run/app.sock", text)
}

// Proxy streams both ways, and holds no body in memory.
// It makes each request on its caller's goroutine.
type Proxy struct {
	config Config
	// host stands in for a missing Host header, and base goes before every path.
	host, base string
	dial       dialFunc
	log        *slog.Logger
	failures   rate.Sometimes

	http2  *multiplexer
	pool   pool
	health health
}

// New contacts no one. With mostConnections in use, further requests wait for one.
func New(cfg Config, mostConnections int, log *slog.Logger) (_ *Proxy, err error) {
	var roots []byte
	if cfg.CAFile != "" {
		if roots, err = os.ReadFile(cfg.CAFile); err != nil {
			return nil, err
		}
	}
	return NewSharing(cfg, roots, NewSockets(mostConnections), log)
}

// NewSharing is New for one of several proxies. roots is what cfg.CAFile holds.
func NewSharing(cfg Config, roots []byte, sockets *Sockets, log *slog.Logger) (*Proxy, error) {
	secure := &tls.Config{ServerName: cfg.ServerName}
	if cfg.CAFile != "" {
		if secure.RootCAs = x509.NewCertPool(); !secure.RootCAs.AppendCertsFromPEM(roots) {
			return nil, fmt.Errorf("%s holds no PEM certificate", cfg.CAFile)
		}
	}
	multiplexed := secure.Clone()
	multiplexed.NextProtos = []string{"h2", "http/1.1"}
	p := &Proxy{
		config: cfg, host: "upstream", dial: dialer(cfg.URL, secure), http2: newMultiplexer(dialer(cfg.URL, multiplexed), cfg.Timeout),
		log: log, failures: rate.Sometimes{Interval: logEvery}, pool: pool{sockets: sockets},
	}
	if cfg.URL.Scheme != "unix" {
		p.host, p.base = cfg.URL.Host, strings.TrimSuffix(cfg.URL.EscapedPath(), "/")
	}
	return p, nil
}

// Share makes the proxy count against other sockets. Call it before the first request.
func (p *Proxy) Share(sockets *Sockets) { p.pool.sockets = sockets }

// Forward answers a request with the upstream's response, or with why there is none.
func (p *Proxy) Forward(c Client, r *message.Request) {
	// Its body has no framing, so an upstream that declines would take it for further requests.
	if r.Method == http.MethodConnect {
		refuse(c, http.StatusNotImplemented)
	} else if err := p.forward(c, r); err != nil {
		p.fail(c, r, err)
	}
}

func (p *Proxy) forward(c Client, r *message.Request) (err error) {
	if err := p.pool.sockets.take(c); err != nil {
		return err
	}
	began, holdsRoom := time.Now(), true
	defer func() {
		if holdsRoom {
			p.pool.sockets.free()
		}
		if err != nil && r.ContentLength == 0 && c.Context().Err() != nil {
			p.health.abandoned(began)
		}
	}()
	if p.usesHTTP2(r) {
		return p.forwardHTTP2(c, r)
	}
	x, err := p.ask(began, c, r)
	if err != nil {
		return err
	}
	defer x.end()
	response := &x.link.response
	p.health.answered(x.link.answeredAt, response.Status, began)
	if IsGRPC(r.Header) && !meansSomethingToGRPC(response) {
		refuseGRPC(c)
		return nil
	}
	if response.Status != http.StatusSwitchingProtocols {
		x.link.keepAlive, x.link.flushes = response.Header.Get("Keep-Alive"), c
		x.relayed = p.relay(c, response)
		return nil
	}
	// Tunnels can last for days, and must not keep requests waiting.
	p.pool.sockets.free()
	holdsRoom = false
	return x.tunnel()
}

// fail answers a request for which the upstream gave no response.
func (p *Proxy) fail(c Client, r *message.Request, err error) {
	switch {
	case c.Context().Err() != nil, errors.Is(err, errUpload):
		refuse(c, http.StatusBadRequest)
		return
	case errors.Is(err, errNoSocket):
		refuse(c, http.StatusServiceUnavailable, message.Field{Name: "Retry-After", Value: "10"})
		return
	case IsGRPC(r.Header) && !errors.Is(err, errUnreachable) && !p.usesHTTP2(r):
		refuseGRPC(c)
		return
	case errors.Is(err, errTimeout):
		refuse(c, http.StatusGatewayTimeout)
	default:
		refuse(c, http.StatusBadGateway)
	}
	p.health.failed(err)
	p.failures.Do(func() { p.log.Warn("the upstream failed", "error", err) })
}
