package listener

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/edge/internal/ipc"
)

// Unsent data beyond this stays with the writer, which bounds the kernel memory
// that a client can tie up by not reading.
const unsentBytes = 128 << 10

// udpBufferBytes is what quic-go wants, and has no privilege to set in a worker.
const udpBufferBytes = 7 << 20

// portPatience is for the worker of a daemon that was killed, which holds its sockets a moment longer.
const portPatience = 2 * time.Second

// IDLength is that of our QUIC connection ids. Those that clients choose are longer.
const IDLength = 7

// Binding holds the sockets at one address for workers to use, and reads none of them.
type Binding struct {
	// Asked is the configured address, and Addr has the port that was bound.
	Asked, Addr netip.AddrPort
	// Family is 4, 6, or empty for both.
	Family string
	// Plain means HTTP without TLS.
	Plain bool
	TCP   int
	// Lanes are UDP sockets that share the port, one for each worker that runs at the same time.
	Lanes ipc.FDs
}

// Family says which families to bind at addr: [::] takes IPv4 as well, unless an IPv4 address is listed with the same port.
func Family(addr netip.AddrPort, all []netip.AddrPort) string {
	if addr.Addr().Is4() {
		return "4"
	}
	if slices.ContainsFunc(all, func(a netip.AddrPort) bool { return a.Addr().Is4() && a.Port() == addr.Port() }) {
		return "6"
	}
	return ""
}

// Bind listens for TCP.
func Bind(addr netip.AddrPort, family string) (*Binding, error) {
	config := net.ListenConfig{Control: setOption(unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)}
	// A multipath client could carry on from an address that was never admitted.
	config.SetMultipathTCP(false)
	l, err := whenFree(config.Listen, "tcp"+family, addr)
	if errors.Is(err, syscall.EACCES) {
		err = fmt.Errorf("%w: a port below 1024 needs CAP_NET_BIND_SERVICE", err)
	}
	if err != nil {
		return nil, err
	}
	defer l.Close()
	b := &Binding{Asked: addr, Addr: netip.AddrPortFrom(addr.Addr(), Endpoint(l.Addr()).Port()), Family: family}
	b.TCP, err = ipc.Hold(l.(*net.TCPListener))
	return b, err
}

func whenFree[T any](listen func(context.Context, string, string) (T, error), network string, addr netip.AddrPort) (T, error) {
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		socket, err := listen(context.Background(), network, addr.String())
		if !errors.Is(err, syscall.EADDRINUSE) || time.Since(began) >= portPatience {
			return socket, err
		}
	}
}

// BindLanes binds that many UDP sockets, unless it has them. The kernel numbers them in this order, so none is closed alone.
func (b *Binding) BindLanes(count int) error {
	if len(b.Lanes) > 0 {
		return nil
	}
	// Sharing the port would also succeed beside another program that shares it.
	alone, err := b.bindUDP(net.ListenConfig{})
	if err != nil {
		return err
	}
	unix.Close(alone)
	for range count {
		fd, err := b.bindUDP(net.ListenConfig{Control: setOption(unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)})
		if err != nil {
			return err
		}
		b.Lanes = append(b.Lanes, fd)
		for _, option := range []int{unix.SO_RCVBUFFORCE, unix.SO_SNDBUFFORCE} {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, option, udpBufferBytes) // Without the privilege, the system's limit holds.
		}
	}
	return b.Steer(0, nil)
}

func (b *Binding) bindUDP(config net.ListenConfig) (fd int, err error) {
	udp, err := whenFree(config.ListenPacket, "udp"+b.Family, b.Addr)
	if err != nil {
		return 0, fmt.Errorf("%w: HTTP/3 needs the UDP port too, unless http3 is set to false", err)
	}
	defer udp.Close()
	return ipc.Hold(udp.(*net.UDPConn))
}

// Steer has the kernel deliver the QUIC packets of the retired lanes' connections there, and all others to the current one.
func (b *Binding) Steer(current byte, retired []byte) error {
	if len(b.Lanes) == 0 {
		return nil
	}
	const longHeader, lengthAt = 0x80, 5
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: 0, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: longHeader, SkipTrue: 2},
		bpf.LoadAbsolute{Off: 1, Size: 1},
		bpf.Jump{Skip: 3},
		bpf.LoadAbsolute{Off: lengthAt, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: IDLength, SkipFalse: uint8(1 + 2*len(retired))},
		bpf.LoadAbsolute{Off: lengthAt + 1, Size: 1},
	}
	for _, lane := range retired {
		program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(lane), SkipFalse: 1}, bpf.RetConstant{Val: uint32(lane)})
	}
	raw, err := bpf.Assemble(append(program, bpf.RetConstant{Val: uint32(current)}))
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		filter[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	if err := unix.SetsockoptSockFprog(b.Lanes[0], unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}); err != nil {
		return fmt.Errorf("steer QUIC packets on %v: %w", b.Addr, err)
	}
	return nil
}

// Close closes the holder's descriptors.
func (b *Binding) Close() { append(b.Lanes, b.TCP).Close() }

func setOption(level, option, value int) func(_, _ string, raw syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) (err error) {
		closed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, option, value) })
		return errors.Join(closed, err)
	}
}
