package listener

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/kernel/tcpinfo"
)

// Unsent data beyond this stays with the writer, which bounds the kernel memory
// that a client can tie up by not reading.
const unsentBytes = 128 << 10

// Port is the sockets at one address.
type Port struct {
	Addr netip.AddrPort
	TCP  Acceptor
	// UDP may be nil.
	UDP net.PacketConn
}

// Close closes both sockets.
func (p Port) Close() {
	p.TCP.Close()
	if p.UDP != nil {
		p.UDP.Close()
	}
}

// Bind listens at every address or at none. With a budget, it binds UDP too.
// [::] takes IPv4 as well, unless an IPv4 address is listed with the same port.
func Bind(addrs []netip.AddrPort, budget *guard.Datagrams) (ports []Port, err error) {
	for _, addr := range addrs {
		family := ""
		if addr.Addr().Is4() {
			family = "4"
		} else if slices.ContainsFunc(addrs, func(a netip.AddrPort) bool { return a.Addr().Is4() && a.Port() == addr.Port() }) {
			family = "6"
		}
		port, err := bind(family, addr, budget)
		if errors.Is(err, syscall.EACCES) {
			err = fmt.Errorf("%w: a port below 1024 needs CAP_NET_BIND_SERVICE", err)
		}
		if err != nil {
			for _, bound := range ports {
				bound.Close()
			}
			return nil, err
		}
		ports = append(ports, port)
	}
	return ports, nil
}

func bind(family string, addr netip.AddrPort, budget *guard.Datagrams) (Port, error) {
	// The watchdog probes a peer when it has reason to.
	config := net.ListenConfig{KeepAlive: -1, Control: limitUnsent}
	// A multipath client could carry on from an address that was never admitted.
	config.SetMultipathTCP(false)
	l, err := config.Listen(context.Background(), "tcp"+family, addr.String())
	if err != nil {
		return Port{}, err
	}
	port := Port{Addr: netip.AddrPortFrom(addr.Addr(), Endpoint(l.Addr()).Port()), TCP: kernelAcceptor{l.(*net.TCPListener)}}
	if budget == nil {
		return port, nil
	}
	udp, err := net.ListenUDP("udp"+family, net.UDPAddrFromAddrPort(port.Addr))
	if err != nil {
		port.Close()
		return Port{}, fmt.Errorf("%w: HTTP/3 needs the UDP port too, unless http3 is set to false", err)
	}
	port.UDP = newBudgetedUDP(udp, budget)
	return port, nil
}

func limitUnsent(_, _ string, raw syscall.RawConn) error {
	var optionErr error
	err := raw.Control(func(fd uintptr) {
		optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
	})
	return errors.Join(err, optionErr)
}

type kernelAcceptor struct{ *net.TCPListener }

func (a kernelAcceptor) Accept() (Socket, error) {
	tcp, err := a.AcceptTCP()
	return kernelSocket{tcp}, err
}

type kernelSocket struct{ *net.TCPConn }

func (s kernelSocket) Reset() {
	_ = s.SetLinger(0) // On failure the close is merely an ordinary one.
	s.Close()
}

func (s kernelSocket) WriteNow(p []byte) (n int, err error) {
	raw, err := s.SyscallConn()
	if err != nil {
		return 0, err
	}
	closed := raw.Control(func(fd uintptr) { n, err = syscall.SendmsgN(int(fd), p, nil, nil, syscall.MSG_NOSIGNAL) })
	return n, errors.Join(closed, err)
}

func (s kernelSocket) Info() (tcpinfo.Info, error) { return tcpinfo.Read(s.TCPConn) }
