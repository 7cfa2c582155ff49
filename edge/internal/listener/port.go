package listener

import (
	"errors"
	"net"
	"net/netip"
	"syscall"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/ipc"
	"github.com/hv-edge/hv-edge/edge/internal/rawio"
	"github.com/hv-edge/hv-edge/kernel/tcpinfo"
)

// Port is a worker's sockets at one address.
type Port struct {
	Addr netip.AddrPort
	// Plain means HTTP without TLS.
	Plain bool
	TCP   Acceptor
	// UDP may be nil.
	UDP net.PacketConn
}

// OpenPlainPorts is OpenPorts for HTTP without TLS.
func OpenPlainPorts(addrs []netip.AddrPort, fds ipc.FDs) (ports []Port, rest ipc.FDs, err error) {
	ports, rest, err = OpenPorts(addrs, fds, nil)
	for i := range ports {
		ports[i].Plain = true
	}
	return ports, rest, err
}

// Close closes both sockets.
func (p Port) Close() {
	p.TCP.Close()
	if p.UDP != nil {
		p.UDP.Close()
	}
}

// OpenPorts takes a TCP socket from fds for each address, each followed by a UDP socket if there is a budget.
func OpenPorts(addrs []netip.AddrPort, fds ipc.FDs, budget *guard.Datagrams) (ports []Port, rest ipc.FDs, err error) {
	each := 1
	if budget != nil {
		each++
	}
	if len(fds) < each*len(addrs) {
		return nil, nil, errors.New("too few descriptors for the listeners")
	}
	for i, addr := range addrs {
		tcp, err := ipc.Open(fds[i*each], net.FileListener)
		if err != nil {
			return nil, nil, err
		}
		ports = append(ports, Port{Addr: addr, TCP: kernelAcceptor{tcp.(*net.TCPListener)}})
		if budget != nil {
			udp, err := ipc.Open(fds[i*each+1], net.FilePacketConn)
			if err != nil {
				return nil, nil, err
			}
			ports[i].UDP = newBudgetedUDP(udp.(*net.UDPConn), budget)
		}
	}
	return ports, fds[each*len(addrs):], nil
}

type kernelAcceptor struct{ *net.TCPListener }

func (a kernelAcceptor) Accept() (Socket, error) {
	tcp, err := a.AcceptTCP()
	if err != nil {
		return nil, err
	}
	// The watchdog probes a peer when it has reason to. Failure shows at the first read.
	_ = tcp.SetKeepAlive(false)
	return kernelSocket{tcp, rawio.New(tcp)}, nil
}

type kernelSocket struct {
	*net.TCPConn
	raw *rawio.Socket
}

func (s kernelSocket) Read(p []byte) (int, error)    { return s.raw.Read(p) }
func (s kernelSocket) ReadNow(p []byte) (int, error) { return s.raw.ReadNow(p) }
func (s kernelSocket) Write(p []byte) (int, error)   { return s.raw.Write(p) }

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
