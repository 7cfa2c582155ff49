package front

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/journal"
	"github.com/hv-edge/hv-edge/edge/internal/path"
)

// A TLS alert record. Anything longer means that we answered a valid hello.
const alertBytes = 7

const useHTTPS = "HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\nThis port speaks HTTPS.\n"

// handshakeRecord is what passed on a socket during the TLS handshake.
type handshakeRecord struct {
	received, sent int
	validHello     bool
	wroteAt        time.Time
	// The client's last answer came at answeredAt, to the flight that we sent at askedAt.
	askedAt, answeredAt time.Time
}

func (h *handshakeRecord) wrote(n int) { h.sent, h.wroteAt = h.sent+n, time.Now() }

func (h *handshakeRecord) read(n int) {
	h.received, h.askedAt, h.answeredAt = h.received+n, h.wroteAt, time.Now()
}

// noteHello is tls.Config.GetConfigForClient.
func (s *Server) noteHello(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	hello.Conn.(*socket).shake.validHello = true
	return s.challengeConfig(hello), nil
}

// handshake runs TLS, and passes the session on to the HTTP server that it asked for.
func (s *socket) handshake() {
	c := s.conn
	session := tls.Server(s, c.server.tls)
	if err := session.Handshake(); err != nil {
		s.judgeFailedHandshake(err)
		c.close()
		return
	}
	s.measure()
	s.shake = nil
	if c.server.HTTP3 && !s.proxied {
		s.altSvc = []string{fmt.Sprintf(`h3=":%d"; ma=86400`, c.local.Port())}
	}

	st, state := &stream{Conn: session, conn: c}, session.ConnectionState()
	if state.NegotiatedProtocol == acmeProtocol {
		c.end(c.server.Guard.Undo, false)
		return
	}
	if state.NegotiatedProtocol != http2 {
		c.established(state, http1)
		c.server.http1.give(st)
		return
	}
	c.established(state, http2)
	st.frames = newFrameWatch(st)
	c.server.http2.give(st)
}

// measure takes the application's round trip from the handshake, and sets it against the kernel's.
func (s *socket) measure() {
	c, h := s.conn, s.shake
	if h.askedAt.IsZero() || c.server.pulse.stalledSince(h.askedAt, h.answeredAt) {
		return
	}
	s.appRTT.Store(int64(h.answeredAt.Sub(h.askedAt)))
	verdict := s.sample().Judge(c.slot.Limits())
	if verdict != path.Unknown && c.server.Guard.NoteHolding(h.answeredAt, &c.slot, verdict == path.Holding) {
		c.record(h.answeredAt, journal.Scored, "keeps holding its TLS answers on a clean path")
	}
}

func (s *socket) judgeFailedHandshake(err error) {
	c, now := s.conn, time.Now()
	header, notTLS := errors.AsType[tls.RecordHeaderError](err)
	// Any web page can point a browser at http://ourselves, or at a name that our certificate lacks.
	if s.shake.validHello || notTLS && looksLikeHTTP(header.RecordHeader) {
		c.server.Guard.MaybeBrowser(now, &c.slot)
	}
	switch {
	case s.shake.received == 0:
		// A health check, or a client that raced two addresses and kept the other.
	case s.shake.sent > alertBytes:
		// A client that distrusts our certificate may say so with an alert, with one
		// that we cannot decrypt, or by leaving. None can be told from a fault.
	case notTLS && looksLikeHTTP(header.RecordHeader):
		_, _ = io.WriteString(s, useHTTPS) // A courtesy: the socket closes either way.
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
