package front

import (
	"crypto/tls"
	"errors"
	"io"
	"time"
)

// A TLS alert record. Anything longer means that we answered a valid hello.
const alertBytes = 7

const useHTTPS = "HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\nThis port speaks HTTPS.\n"

// handshake runs TLS, and passes the session on to the HTTP server that it asked for.
func (c *conn) handshake() {
	session := tls.Server(c, c.server.tls)
	if err := session.Handshake(); err != nil {
		c.judgeFailedHandshake(err)
		c.Close()
		return
	}
	c.mu.Lock()
	c.handshakeSince, c.idleSince = time.Time{}, time.Now()
	c.mu.Unlock()

	st := &stream{Conn: session, conn: c, tls: session.ConnectionState()}
	if st.tls.NegotiatedProtocol != "h2" {
		c.server.http1.give(st)
		return
	}
	st.frames = newFrameWatch()
	c.server.http2.give(st)
}

func (c *conn) judgeFailedHandshake(err error) {
	now := time.Now()
	header, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case c.received.Load() == 0:
		// A health check, or a client that raced two addresses and kept the other.
	case c.sent.Load() > alertBytes:
		// A client that distrusts our certificate may say so with an alert, with one
		// that we cannot decrypt, or by leaving. None can be told from a fault.
	case notTLS && looksLikeHTTP(header.RecordHeader):
		// Any web page can point a browser at http://ourselves.
		c.server.Guard.CrossSite(now, &c.slot)
		_, _ = io.WriteString(c, useHTTPS) // A courtesy: the socket closes either way.
		c.offend(now, "plain HTTP instead of TLS")
	case notTLS:
		c.offend(now, "garbage instead of TLS")
	default:
		c.offend(now, "failed TLS handshake")
	}
}

func looksLikeHTTP(start [5]byte) bool {
	switch string(start[:]) {
	case "GET /", "HEAD ", "POST ", "OPTIO":
		return true
	}
	return false
}
