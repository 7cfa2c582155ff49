package web

import (
	"net"

	"github.com/hv-edge/hv-edge/edge/internal/listener"
)

// socket is a TCP connection, as TLS sees it.
type socket struct {
	listener.Socket
	link *listener.TCPLink
	conn *conn
	// altSvc is the header that announces HTTP/3, if this client can use it.
	altSvc []string

	// These belong to the reader.
	records frameScanner
	// handshake is nil once the handshake is over.
	handshake *handshakeRecord

	recordBatch
}

// Read follows TLS record boundaries, because a record that is sent slowly shows
// nothing at all above TLS.
func (s *socket) Read(p []byte) (n int, err error) {
	if n, err = s.Socket.Read(p); n == 0 {
		return 0, err
	}
	if s.handshake != nil {
		s.handshake.read(n)
	}
	progressed := false
	s.records.feed(p[:n], func([]byte) { progressed = true })
	s.conn.updateWait(&s.conn.recordSince, progressed, s.records.midFrame())
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	if s.handshake != nil {
		s.handshake.wrote(len(p))
	}
	return s.write(s.Socket, p)
}

func (s *socket) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.conn.Remote) }

func (s *socket) Close() error {
	s.conn.Close()
	return nil
}
