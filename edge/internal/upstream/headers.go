package upstream

import (
	"bufio"
	"bytes"
	"cmp"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

const verdictHeader = "Hv-Verdict"

func (p *Proxy) target(r *message.Request) string {
	if r.Target != "*" {
		return cmp.Or(p.base+r.Target, "/")
	}
	return "*"
}

// writeHead frames the request anew, whatever headers it came with.
func (p *Proxy) writeHead(out *bufio.Writer, r *message.Request) {
	line := append(append(out.AvailableBuffer(), r.Method...), ' ')
	_, _ = out.Write(append(append(line, p.target(r)...), " HTTP/1.1\r\n"...)) // Flush has the error.
	message.WriteField(out, "Host", cmp.Or(r.Host, p.host))
	eachHeader(r, func(name, value string) { message.WriteField(out, name, value) })
	switch {
	case r.ContentLength < 0:
		message.WriteField(out, "Transfer-Encoding", "chunked")
	case r.ContentLength > 0 || r.Header.Has("Content-Length") || r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch:
		message.WriteField(out, "Content-Length", strconv.FormatInt(r.ContentLength, 10))
	}
	message.WriteFields(out, nil)
}

// eachHeader gives the headers that the upstream is to see, but for the host and the framing.
func eachHeader(r *message.Request, write func(name, value string)) {
	own := connectionHeaders(r.Header)
	for _, f := range r.Header {
		if endToEnd(own, f) && !namesTheClient(f.Name) && !f.Is("Content-Length") && !f.Is("Host") {
			write(f.Name, f.Value)
		}
	}
	if r.Header.HasToken("Te", "trailers") {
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
	if r.Plain {
		scheme = "http"
	}
	write("X-Forwarded-Host", r.Host)
	write("X-Forwarded-Proto", scheme)
}

// forClient removes the headers of a response that are not the client's. Only a final one can carry a verdict.
func (p *Proxy) forClient(response *message.Response) message.Header {
	own := connectionHeaders(response.Header)
	return slices.DeleteFunc(response.Header, func(f message.Field) bool {
		// Alt-Svc would lead clients round the edge.
		return !endToEnd(own, f) || f.Is("Alt-Svc") || f.Is(verdictHeader) && (!p.config.TrustVerdicts || response.Status < http.StatusOK)
	})
}

// connectionHeaders returns, in lower case, the names that a message's Connection header keeps to this hop.
func connectionHeaders(header message.Header) (names map[string]bool) {
	for list := range header.Values("Connection") {
		for name := range strings.SplitSeq(list, ",") {
			if name = strings.TrimSpace(name); name == "" || strings.EqualFold(name, "keep-alive") {
				continue
			}
			if names == nil {
				names = map[string]bool{}
			}
			names[strings.ToLower(name)] = true
		}
	}
	return names
}

// endToEnd reports whether a header is meant for more than the next hop.
func endToEnd(own map[string]bool, f message.Field) bool {
	return (own == nil || !own[strings.ToLower(f.Name)]) && !f.HopByHop() && !f.Is("Te") && !f.Is("Proxy-Authorization") && !f.Is("Proxy-Authenticate")
}

// upgrade returns the protocol that a message switches to, if we allow it.
func upgrade(header message.Header) string {
	if protocol := header.Get("Upgrade"); protocol != "" && header.HasToken("Connection", "upgrade") && !switchesToHTTP(protocol) {
		return protocol
	}
	return ""
}

// namesTheClient reports whether an upstream might take this header for
// set by a proxy. Many read an underscore as a hyphen.
func namesTheClient(name string) bool {
	plain := append(make([]byte, 0, 32), name...)
	for i, c := range plain {
		if c == '_' {
			plain[i] = '-'
		} else if 'A' <= c && c <= 'Z' {
			plain[i] += 'a' - 'A'
		}
	}
	switch string(plain) {
	case "forwarded", "forwarded-for", "x-forwarded", "x-real-ip", "x-originating-ip", "x-remote-ip", "x-remote-addr",
		"x-original-forwarded-for", "cf-connecting-ip", "cf-connecting-ipv6", "x-envoy-external-address", "hv-verdict":
		return true
	}
	return bytes.HasPrefix(plain, []byte("x-forwarded-")) || bytes.HasSuffix(plain, []byte("client-ip"))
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
