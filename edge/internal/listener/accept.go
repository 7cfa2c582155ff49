package listener

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
)

const acceptRetry = 20 * time.Millisecond

// Accept hands the admitted sockets of a to the service, until a is closed.
func (l *Listener) Accept(a Acceptor, service *Service) {
	for {
		sock, err := a.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			l.acceptLog.Do(func() { l.Logger.Warn("cannot accept connections", "error", err) })
			time.Sleep(acceptRetry)
			continue
		}
		if peer := Endpoint(sock.RemoteAddr()); service.ProxyProtocol {
			l.acceptFromProxy(service, sock, peer)
		} else {
			l.screen(service, sock, peer, 0, guard.Direct)
		}
	}
}

func (l *Listener) screen(service *Service, sock Socket, remote netip.AddrPort, askedPort uint16, via guard.Via) {
	proceed := func(sock Socket) {
		now := time.Now()
		client, _ := l.Admit(now, service, remote.Addr(), via)
		if client == nil {
			sock.Reset()
			return
		}
		link := &TCPLink{Socket: sock, Remote: remote, AskedPort: askedPort, Proxied: service.ProxyProtocol || l.Guard.Trusts(now, remote.Addr())}
		l.tasks.Go(func() { service.Serve(client, link) })
	}
	if service.Screen == nil || !service.Screen(sock, proceed) {
		proceed(sock)
	}
}

// Endpoint converts a TCP or UDP address.
func Endpoint(addr net.Addr) netip.AddrPort {
	e := addr.(interface{ AddrPort() netip.AddrPort }).AddrPort()
	return netip.AddrPortFrom(cidr.Canonical(e.Addr()), e.Port())
}
