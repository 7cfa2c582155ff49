// Package upstream passes requests to an upstream HTTP server.
package upstream

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

const (
	verdictHeader = "Hv-Verdict"
	// A response of known length is otherwise held until a buffer fills.
	flushEvery      = 50 * time.Millisecond
	copyBufferBytes = 32 << 10
	logEvery        = 20 * time.Second
)

// Config describes an upstream.
type Config struct {
	// URL is http://HOST, https://HOST or unix:PATH.
	URL *url.URL
	// CAFile, if set, holds the certificates that an https upstream is checked against.
	CAFile string
	// Timeout bounds the wait for a response's headers, and for the upstream to take more of an upload.
	Timeout time.Duration
	// TrustVerdicts lets the upstream's Hv-Verdict header through to the edge.
	TrustVerdicts bool
}

// Proxy is an http.Handler that streams both ways, and holds no body in memory.
type Proxy struct{ *httputil.ReverseProxy }

// ServeHTTP keeps back the requests that an upstream would not read as we do.
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	// Its body has no framing, so an upstream that declines would take it for further requests.
	case r.Method == http.MethodConnect:
		refuse(w, http.StatusNotImplemented)
	// Such a method, which HTTP/2 can carry, or such a target, would rewrite the request line.
	case !httpguts.ValidHeaderFieldName(r.Method), r.URL.Opaque != "":
		refuse(w, http.StatusBadRequest)
	default:
		p.ReverseProxy.ServeHTTP(w, r)
	}
}

func refuse(w http.ResponseWriter, status int) { http.Error(w, http.StatusText(status), status) }

// ParseURL reads an upstream's address.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil:
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("an upstream's address takes no credentials, query or fragment")
	case u.Scheme == "unix" && u.Host == "" && u.Path != "", (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "":
		return u, nil
	}
	return nil, fmt.Errorf("%.80q is not an upstream, such as http://127.0.0.1:8080, https://app.internal or unix:/run/app.sock", text)
}

// New contacts no one. With mostConnections in use, further requests wait for one.
func New(cfg Config, mostConnections int, log *slog.Logger) (*Proxy, error) {
	dial, err := dialer(cfg)
	if err != nil {
		return nil, err
	}
	target := cfg.URL
	if target.Scheme == "unix" {
		target = &url.URL{Scheme: "http", Host: "upstream"}
	}
	failures := &rate.Sometimes{Interval: logEvery}
	return &Proxy{&httputil.ReverseProxy{
		Transport:     &transport{dial: dial, timeout: cfg.Timeout, room: semaphore.NewWeighted(int64(mostConnections))},
		FlushInterval: flushEvery,
		BufferPool:    buffers{},
		ErrorLog:      slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Host, r.Out.URL.RawQuery = r.In.Host, r.In.URL.RawQuery
			for name := range r.Out.Header {
				if namesTheClient(name) {
					delete(r.Out.Header, name)
				}
			}
			if switchesToHTTP(r.Out.Header.Get("Upgrade")) {
				delete(r.Out.Header, "Upgrade")
				delete(r.Out.Header, "Connection")
			}
			r.SetXForwarded()
			r.Out.Header["X-Real-Ip"] = r.Out.Header["X-Forwarded-For"]
		},
		ModifyResponse: func(r *http.Response) error {
			// It would lead clients round the edge.
			delete(r.Header, "Alt-Svc")
			// The headers of a protocol switch go straight to the client.
			if !cfg.TrustVerdicts || r.StatusCode == http.StatusSwitchingProtocols {
				delete(r.Header, verdictHeader)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				failures.Do(func() { log.Warn("the upstream failed", "error", err) })
			}
			status := http.StatusBadGateway
			if errors.Is(err, errTimeout) {
				status = http.StatusGatewayTimeout
			}
			refuse(w, status)
		},
	}}, nil
}

// namesTheClient reports whether an upstream might take this header for
// set by a proxy. Many read an underscore as a hyphen.
func namesTheClient(name string) bool {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	switch name {
	case "forwarded", "forwarded-for", "x-forwarded", "x-real-ip", "x-originating-ip", "x-remote-ip", "x-remote-addr",
		"x-original-forwarded-for", "cf-connecting-ip", "cf-connecting-ipv6", "x-envoy-external-address", "hv-verdict":
		return true
	}
	return strings.HasPrefix(name, "x-forwarded-") || strings.HasSuffix(name, "client-ip")
}

// switchesToHTTP reports whether an Upgrade header asks for a tunnel that carries
// requests. Those would be uncounted, and could name any client.
func switchesToHTTP(upgrade string) bool {
	for protocol := range strings.SplitSeq(strings.ToLower(upgrade), ",") {
		switch name, _, _ := strings.Cut(strings.TrimSpace(protocol), "/"); name {
		case "h2c", "h2", "http", "tls":
			return true
		}
	}
	return false
}

type buffers struct{}

var spareBuffers = sync.Pool{New: func() any { return new([copyBufferBytes]byte) }}

func (buffers) Get() []byte       { return spareBuffers.Get().(*[copyBufferBytes]byte)[:] }
func (buffers) Put(buffer []byte) { spareBuffers.Put((*[copyBufferBytes]byte)(buffer)) }
