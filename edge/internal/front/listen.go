package front

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Unsent data beyond this stays with the writer, which bounds the kernel memory
// that a client can tie up by not reading.
const unsentBytes = 128 << 10

// Listen binds the addresses, and returns them with the ports that were bound.
// [::] takes IPv4 too, unless an IPv4 address is listed with the same port.
func (s *Server) Listen(addrs []netip.AddrPort) (bound []netip.AddrPort, err error) {
	for _, addr := range addrs {
		family := ""
		if addr.Addr().Is4() {
			family = "4"
		} else if slices.ContainsFunc(addrs, func(a netip.AddrPort) bool { return a.Addr().Is4() && a.Port() == addr.Port() }) {
			family = "6"
		}
		if addr, err = s.bind(family, addr); errors.Is(err, syscall.EACCES) {
			return nil, fmt.Errorf("%w: a port below 1024 needs CAP_NET_BIND_SERVICE", err)
		} else if err != nil {
			return nil, err
		}
		bound = append(bound, addr)
	}
	return bound, nil
}

func (s *Server) bind(family string, addr netip.AddrPort) (netip.AddrPort, error) {
	// The watchdog probes a peer when it has reason to.
	config := net.ListenConfig{KeepAlive: -1, Control: limitUnsent}
	// A multipath client could carry on from an address that was never admitted.
	config.SetMultipathTCP(false)
	l, err := config.Listen(context.Background(), "tcp"+family, addr.String())
	if err != nil {
		return addr, err
	}
	s.tcp = append(s.tcp, l.(*net.TCPListener))
	addr = netip.AddrPortFrom(addr.Addr(), endpoint(l.Addr()).Port())
	if !s.HTTP3 {
		return addr, nil
	}
	udp, err := net.ListenUDP("udp"+family, net.UDPAddrFromAddrPort(addr))
	if err != nil {
		return addr, fmt.Errorf("%w: HTTP/3 needs the UDP port too, unless http3 is set to false", err)
	}
	ql, err := s.listenQUIC(udp)
	if err != nil {
		return addr, errors.Join(err, udp.Close())
	}
	s.quic = append(s.quic, ql)
	return addr, nil
}

func (s *Server) stopAccepting() {
	for _, l := range s.tcp {
		l.Close()
	}
	for _, l := range s.quic {
		l.listener.Close()
	}
}

// Close releases the listeners of a server that is not serving.
func (s *Server) Close() {
	s.stopAccepting()
	for _, l := range s.quic {
		l.transport.Close()
		l.udp.Close()
	}
}

func limitUnsent(_, _ string, raw syscall.RawConn) error {
	var optionErr error
	err := raw.Control(func(fd uintptr) {
		optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
	})
	return errors.Join(err, optionErr)
}
