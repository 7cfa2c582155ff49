package web

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
)

const httpsPort = 443

// plainSession is a socket that has no TLS.
type plainSession struct{ *socket }

func (plainSession) CloseWrite() error { return errors.ErrUnsupported }

// servePlain is [listener.Service.Serve].
func (s *Server) servePlain(client *listener.Client, link *listener.TCPLink) {
	if c := s.newTCPConn(client, link); c != nil {
		c.plain, c.socket.session, c.socket.handshake = true, plainSession{c.socket}, nil
		<-c.socket.sending
		c.established(tls.ConnectionState{}, http1)
		go c.serveHTTP1()
	}
}

// cameEncrypted reports whether a trusted proxy has ended the request's TLS.
func (x *exchange) cameEncrypted() bool {
	link, scheme := x.conn.socket.TCPLink, x.request.Header.Get("X-Forwarded-Proto")
	switch {
	case !link.Proxied:
		return false
	case scheme != "":
		return strings.EqualFold(strings.TrimSpace(scheme[strings.LastIndexByte(scheme, ',')+1:]), "https")
	}
	// A proxy that does not say would follow a redirect for ever.
	return link.AskedPort == 0 || link.AskedPort == httpsPort
}

// answerPlain answers a validator, or redirects a request that did not come encrypted. It reports whether it did.
func (x *exchange) answerPlain() bool {
	s, r := x.conn.server, &x.request
	if answer := s.Sites.HTTPChallenge(r.Path()); answer != "" {
		x.decide("validated", "")
		x.header.Add("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(x, answer) // The authority tells us how it went.
		return true
	}
	if x.cameEncrypted() {
		return false
	}
	host, status := x.trial.Host, http.StatusPermanentRedirect
	// Whoever came by the usual port goes on to the usual port, wherever that is forwarded to.
	port := uint16(httpsPort)
	if _, asked, err := net.SplitHostPort(r.Host); err == nil && asked != "80" && !s.Ports[0].Plain {
		port = s.Ports[0].Addr.Port()
	}
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		status = http.StatusMovedPermanently
	}
	host = strings.TrimSuffix(net.JoinHostPort(host, strconv.Itoa(int(port))), ":443")
	x.header.Set("Location", "https://"+host+"/"+strings.TrimPrefix(r.Target, "/"))
	x.decide("redirected", "")
	x.WriteHead(status, nil)
	return true
}

// refuseTLS closes a connection that begins with a TLS handshake, which any page can make a browser send.
func (c *conn) refuseTLS(now time.Time) {
	c.server.Guard.MaybeBrowser(now, &c.Slot)
	c.Offend(now, tlsNotHTTP, guard.Harmless, "")
}
