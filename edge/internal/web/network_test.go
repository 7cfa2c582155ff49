package web

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/kernel/tcpinfo"
)

// The tests run under synctest, whose clock only moves while every goroutine
// waits for another one. Real sockets would stop it, so these are in memory.

const socketBuffer = 256 << 10

// pipe carries one direction of a connection, or a UDP socket's datagrams.
type pipe struct {
	changed  *sync.Cond
	packets  []packet
	size     int
	deadline time.Time
	// readErr comes once the packets have been read.
	readErr, writeErr error
}

type packet struct {
	data []byte
	from net.Addr
}

func newPipe() *pipe { return &pipe{changed: sync.NewCond(new(sync.Mutex))} }

func (p *pipe) update(change func()) {
	p.changed.L.Lock()
	defer p.changed.L.Unlock()
	change()
	p.changed.Broadcast()
}

func (p *pipe) read(b []byte) (n int, from net.Addr, err error) {
	p.update(func() {
		for ; len(p.packets) == 0; p.changed.Wait() {
			if err = p.readErr; err == nil && !p.deadline.IsZero() && !time.Now().Before(p.deadline) {
				err = os.ErrDeadlineExceeded
			}
			if err != nil {
				return
			}
		}
		first := &p.packets[0]
		n, from = copy(b, first.data), first.from
		if first.data, p.size = first.data[n:], p.size-n; len(first.data) == 0 {
			p.packets = p.packets[1:]
		}
	})
	return n, from, err
}

// write waits for room, unless data is a datagram.
func (p *pipe) write(data []byte, from net.Addr) (n int, err error) {
	p.update(func() {
		for from == nil && p.size >= socketBuffer && p.writeErr == nil {
			p.changed.Wait()
		}
		if err = p.writeErr; err == nil && len(data) > 0 {
			p.packets, p.size, n = append(p.packets, packet{slices.Clone(data), from}), p.size+len(data), len(data)
		}
	})
	return n, err
}

func (p *pipe) close(readErr, writeErr error) {
	p.update(func() { p.readErr, p.writeErr = cmp.Or(p.readErr, readErr), cmp.Or(p.writeErr, writeErr) })
}

// endpoint is what TCP and UDP sockets have in common.
type endpoint struct {
	in    *pipe
	local net.Addr
}

func (e endpoint) LocalAddr() net.Addr              { return e.local }
func (e endpoint) SetDeadline(t time.Time) error    { return e.SetReadDeadline(t) }
func (e endpoint) SetWriteDeadline(time.Time) error { return nil }

func (e endpoint) SetReadDeadline(t time.Time) error {
	e.in.update(func() { e.in.deadline = t })
	if !t.IsZero() {
		time.AfterFunc(time.Until(t), func() { e.in.update(func() {}) })
	}
	return nil
}

type tcpSocket struct {
	endpoint
	out    *pipe
	remote net.Addr
}

func newTCPPair(client, server netip.AddrPort) (near, far *tcpSocket) {
	up, down, from, to := newPipe(), newPipe(), net.TCPAddrFromAddrPort(client), net.TCPAddrFromAddrPort(server)
	return &tcpSocket{endpoint{down, from}, up, to}, &tcpSocket{endpoint{up, to}, down, from}
}

func (s *tcpSocket) Read(b []byte) (int, error) {
	n, _, err := s.in.read(b)
	return n, err
}

func (s *tcpSocket) Write(b []byte) (int, error)                  { return s.out.write(b, nil) }
func (s *tcpSocket) RemoteAddr() net.Addr                         { return s.remote }
func (s *tcpSocket) SetKeepAliveConfig(net.KeepAliveConfig) error { return nil }
func (s *tcpSocket) Info() (tcpinfo.Info, error)                  { return tcpinfo.Info{}, errors.ErrUnsupported }

func (s *tcpSocket) Close() error {
	s.in.close(net.ErrClosed, syscall.EPIPE)
	s.out.close(io.EOF, net.ErrClosed)
	return nil
}

func (s *tcpSocket) ReadNow(p []byte) (int, error) {
	var empty bool
	if s.in.update(func() { empty = s.in.size == 0 }); empty {
		return 0, os.ErrDeadlineExceeded
	}
	return s.Read(p)
}

func (s *tcpSocket) WriteNow(p []byte) (int, error) { return s.Write(p) }

func (s *tcpSocket) Reset() {
	s.out.close(syscall.ECONNRESET, net.ErrClosed)
	s.Close()
}

type udpSocket struct {
	endpoint
	network *network
}

func (s udpSocket) ReadFrom(b []byte) (int, net.Addr, error) { return s.in.read(b) }
func (s udpSocket) SetReadBuffer(int) error                  { return nil }
func (s udpSocket) SetWriteBuffer(int) error                 { return nil }

func (s udpSocket) WriteTo(b []byte, to net.Addr) (int, error) {
	if in, ok := s.network.udp.Load(to.String()); ok {
		_, _ = in.(*pipe).write(b, s.local) // A closed socket loses it.
	}
	return len(b), nil
}

func (s udpSocket) Close() error {
	s.in.close(net.ErrClosed, net.ErrClosed)
	return nil
}

// network has one server, and is its [listener.Acceptor].
type network struct {
	backlog  chan listener.Socket
	closed   chan struct{}
	closing  sync.Once
	udp      sync.Map
	lastPort atomic.Uint32
}

var serverAddr = netip.MustParseAddrPort("192.0.2.100:443")

func newNetwork() *network {
	return &network{backlog: make(chan listener.Socket, 128), closed: make(chan struct{})}
}

func (n *network) withPort(addr netip.Addr) netip.AddrPort {
	return netip.AddrPortFrom(addr, uint16(1024+n.lastPort.Add(1)))
}

func (n *network) dialTCP(from netip.Addr) net.Conn {
	near, far := newTCPPair(n.withPort(from), serverAddr)
	n.backlog <- far
	return near
}

func (n *network) listenUDP(addr netip.AddrPort) net.PacketConn {
	s := udpSocket{endpoint{newPipe(), net.UDPAddrFromAddrPort(addr)}, n}
	n.udp.Store(s.local.String(), s.in)
	return s
}

func (n *network) Accept() (listener.Socket, error) {
	select {
	case s := <-n.backlog:
		return s, nil
	case <-n.closed:
		return nil, net.ErrClosed
	}
}

func (n *network) Close() error {
	n.closing.Do(func() { close(n.closed) })
	return nil
}
