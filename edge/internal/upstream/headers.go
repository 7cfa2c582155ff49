package upstream

import (
	"bufio"
	"cmp"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

const verdictHeader = "Hv-Verdict"

func (p *Proxy) target(r *http.Request) string {
	if target := message.Target(r.URL); target != "*" {
		return cmp.Or(p.base+target, "/")
	}
	return "*"
}

// writeHead frames the request anew, whatever headers it came with.
func (p *Proxy) writeHead(out *bufio.Writer, r *http.Request) {
	fmt.Fprintf(out, "%s %s HTTP/1.1\r\n", r.Method, p.target(r))
	message.WriteField(out, "Host", cmp.Or(r.Host, p.host))
	eachHeader(r, func(name string, values ...string) { message.WriteField(out, name, values...) })
	switch {
	case r.ContentLength < 0:
		message.WriteField(out, "Transfer-Encoding", "chunked")
	case r.ContentLength > 0 || r.Header["Content-Length"] != nil || r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch:
		message.WriteField(out, "Content-Length", strconv.FormatInt(r.ContentLength, 10))
	}
	message.WriteFields(out, nil)
}

// eachHeader gives the headers that the upstream is to see, but for the host and the framing.
func eachHeader(r *http.Request, write func(name string, values ...string)) {
	own := connectionHeaders(r.Header)
	for name, values := range r.Header {
		if endToEnd(own, name) && !namesTheClient(name) && name != "Content-Length" && name != "Host" {
			write(name, values...)
		}
	}
	if httpguts.HeaderValuesContainsToken(r.Header["Te"], "trailers") {
		write("Te", "trailers")
	}
	if protocol := upgrade(r.Header); protocol != "" {
		write("Connection", "Upgrade")
		write("Upgrade", protocol)
	}
	if client, _, err := net.SplitHostPort(r.RemoteAddr); err == nil {
		write("X-Forwarded-For", client)
		write("X-Real-Ip", client)
	}
	scheme := "https"
	if r.TLS == nil {
		scheme = "http"
	}
	write("X-Forwarded-Host", r.Host)
	write("X-Forwarded-Proto", scheme)
}

// copyHeader passes on the headers of a response. Only a final one can carry a verdict.
func (p *Proxy) copyHeader(to http.Header, response *http.Response) {
	own := connectionHeaders(response.Header)
	for name, values := range response.Header {
		switch {
		case name == verdictHeader && (!p.config.TrustVerdicts || response.StatusCode < http.StatusOK):
		case name == "Alt-Svc": // It would lead clients round the edge.
		case endToEnd(own, name):
			to[name] = values
		}
	}
}

// connectionHeaders returns the names that a message's Connection header keeps to this hop.
func connectionHeaders(header http.Header) (names map[string]bool) {
	for _, list := range header["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			if name = strings.TrimSpace(name); name == "" || strings.EqualFold(name, "keep-alive") {
				continue
			}
			if names == nil {
				names = map[string]bool{}
			}
			names[http.CanonicalHeaderKey(name)] = true
		}
	}
	return names
}

// endToEnd reports whether a header is meant for more than the next hop.
func endToEnd(own map[string]bool, name string) bool {
	return !own[name] && !message.HopByHop(name) && name != "Te" && name != "Proxy-Authorization" && name != "Proxy-Authenticate"
}

// upgrade returns the protocol that a message switches to, if we allow it.
func upgrade(header http.Header) string {
	if protocol := header.Get("Upgrade"); httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade") && !switchesToHTTP(protocol) {
		return protocol
	}
	return ""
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
