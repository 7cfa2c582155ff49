package front

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/address"
)

const acceptRetry = 20 * time.Millisecond

func (s *Server) acceptTCP(l *net.TCPListener) {
	// A refusal leaves c unused, so a flood of them allocates no connection state.
	c := s.newConn()
	for {
		tcp, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.acceptLog.Do(func() { s.Logger.Warn("cannot accept connections", "error", err) })
			time.Sleep(acceptRetry)
			continue
		}
		now, peer := time.Now(), endpoint(tcp.RemoteAddr())
		if s.ProxyProtocol {
			s.acceptFromProxy(now, tcp, peer)
			continue
		}
		if s.lobby.divert(s, tcp, peer) {
			continue
		}
		s.makeRoom(now, peer.Addr())
		if !c.admitted(now, s.Guard.Admit(now, peer.Addr(), &c.slot)) {
			reset(tcp)
			continue
		}
		s.tasks.Go(c.openSocket(now, &socket{primed: primed{TCPConn: tcp}, proxied: s.Guard.Trusts(now, peer.Addr())}, peer).handshake)
		c = s.newConn()
	}
}

func (c *conn) openSocket(now time.Time, s *socket, remote netip.AddrPort) *socket {
	s.conn, s.records, s.shake = c, tlsRecords(), new(handshakeRecord)
	c.register(now, s, remote, endpoint(s.LocalAddr()))
	return s
}

// endpoint converts a TCP or UDP address.
func endpoint(addr net.Addr) netip.AddrPort {
	e := addr.(interface{ AddrPort() netip.AddrPort }).AddrPort()
	return netip.AddrPortFrom(address.Canonical(e.Addr()), e.Port())
}
