package web

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/events"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/listener/path"
)

// A TLS alert record. Anything longer means that we answered a valid hello.
const alertBytes = 7

const useHTTPS = "HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\nThis port speaks HTTPS.\n"

// handshakeRecord is what passed on a socket during the TLS handshake.
type handshakeRecord struct {
	received, sent int
	validHello     bool
	// signingAt is when our work on the hello began, until its answer is written.
	signingAt, wroteAt time.Time
	// The client's last answer came at answeredAt, to the flight that we sent at askedAt.
	askedAt, answeredAt time.Time
}

func (h *handshakeRecord) wrote(n int) { h.sent, h.wroteAt = h.sent+n, time.Now() }

func (h *handshakeRecord) read(n int) {
	h.received, h.askedAt, h.answeredAt = h.received+n, h.wroteAt, time.Now()
}

// noteHello is tls.Config.GetConfigForClient.
func (s *Server) noteHello(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	socket := hello.Conn.(*socket)
	socket.handshake.validHello = true
	socket.conn.noteFingerprint("t", hello)
	if !socket.conn.awaitSignature(time.Now()) {
		socket.conn.Drop(true)
		return nil, errRefused
	}
	socket.handshake.signingAt = time.Now()
	return s.challengeConfig(hello), nil
}

// newTCPConn returns nil if the server is stopping.
func (s *Server) newTCPConn(client *listener.Client, link *listener.TCPLink) *conn {
	c := &conn{Conn: listener.Conn{Client: client}, server: s}
	c.socket = &socket{Socket: link.Socket, TCPLink: link, conn: c, handshake: new(handshakeRecord), sending: make(chan struct{}, 1)}
	if c.socket.sending <- struct{}{}; !c.track(time.Now(), c.socket, link.Remote, listener.Endpoint(link.Socket.LocalAddr())) {
		return nil
	}
	return c
}

// serveTCP is [listener.Service.Serve].
func (s *Server) serveTCP(client *listener.Client, link *listener.TCPLink) {
	if c := s.newTCPConn(client, link); c != nil {
		// The handshake grows its stack, which a connection should not keep. Nor does a handler hold up the shutdown.
		if serve := c.socket.runTLS(); serve != nil {
			go serve()
		}
	}
}

// runTLS makes the handshake, and returns the protocol that it agreed on, or nil.
func (s *socket) runTLS() (serve func()) {
	c := s.conn
	session := tls.Server(s, c.server.tls)
	s.session = session
	if err := session.Handshake(); err != nil {
		s.judgeFailedHandshake(err)
		c.Close()
		return nil
	}
	s.measure()
	c.server.Guard.ShookHands(time.Now(), &c.Slot)
	s.handshake = nil
	<-s.sending
	if len(c.server.quic) > 0 && !s.Proxied {
		s.altSvc = fmt.Sprintf(`h3=":%d"; ma=86400`, c.Local.Port())
	}
	switch state := session.ConnectionState(); state.NegotiatedProtocol {
	case acmeProtocol:
		c.Drop(false)
		return nil
	case http2:
		c.established(state, http2)
		return c.serveHTTP2
	default:
		c.established(state, http1)
		return c.serveHTTP1
	}
}

// measure takes the application's round trip from the handshake, and sets it against the kernel's.
func (s *socket) measure() {
	c, h := s.conn, s.handshake
	if h.askedAt.IsZero() || c.server.RanLateSince(h.askedAt, h.answeredAt) {
		return
	}
	s.SetAppRTT(h.answeredAt.Sub(h.askedAt))
	verdict := s.Sample().Judge(c.Slot.Limits())
	if verdict != path.Unknown && c.server.Guard.NoteDelayedReply(h.answeredAt, &c.Slot, verdict == path.Holding) {
		c.Record(h.answeredAt, events.Scored, "delays TLS replies although its network is fast")
	}
}

func (s *socket) judgeFailedHandshake(err error) {
	c, now := s.conn, time.Now()
	header, badRecord := errors.AsType[tls.RecordHeaderError](err)
	start := header.RecordHeader
	// Any web page can point a browser at http://ourselves, at ourselves for a video call, or at a name that our certificate lacks.
	if s.handshake.validHello || badRecord && (looksLikeHTTP(start) || looksLikeSTUN(start) || looksLikeSSL2(start)) {
		c.server.Guard.MaybeBrowser(now, &c.Slot)
	}
	switch {
	case s.handshake.received == 0:
		// A health check, or a client that raced two addresses and kept the other.
	case s.handshake.sent > alertBytes:
		// A client that distrusts our certificate may say so with an alert, with one
		// that we cannot decrypt, or by leaving. None can be told from a fault.
		c.abandonedHandshake(now)
	case badRecord && looksLikeHTTP(start):
		_, _ = io.WriteString(s, useHTTPS) // A courtesy: the socket closes either way.
		c.Offend(now, plainHTTP, guard.Harmless, "")
	case badRecord && looksLikeSTUN(start):
		c.Offend(now, notTLS, guard.Harmless, "")
	case badRecord && looksLikeSSL2(start):
		c.Offend(now, notTLS, guard.Odd, "")
	case badRecord:
		c.Offend(now, notTLS, guard.Wasteful, "")
	default:
		c.Offend(now, failedHandshake, guard.Odd, "")
	}
}

func looksLikeHTTP(start [5]byte) bool {
	switch string(start[:]) {
	case "GET /", "HEAD ", "POST ", "OPTIO", "PUT /", "PATCH", "DELET", "PROPF", "PRI *", "GET h", "CONNE":
		return true
	}
	return false
}

// looksLikeSSL2 reports a hello in the form that old Java and OpenSSL send.
func looksLikeSSL2(start [5]byte) bool {
	const clientHello = 1
	return start[0]&0x80 != 0 && start[2] == clientHello && start[3] <= 3
}

// looksLikeSTUN reports what WebRTC begins with: a request to bind or allocate, or one to bind behind its length.
func looksLikeSTUN(start [5]byte) bool {
	const bind, allocate, cookie = 1, 3, 0x21
	return start[0] == 0 && ((start[1] == bind || start[1] == allocate) && start[4] == cookie || start[2] == 0 && start[3] == bind)
}
