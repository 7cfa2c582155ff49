package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/tcpinfo"
)

// From linux/inet_diag.h.
const (
	diagIDLen    = 48 // struct inet_diag_sockid
	diagReplyLen = 72 // struct inet_diag_msg
	diagFilter   = 1  // INET_DIAG_REQ_BYTECODE
	diagTCPInfo  = 2  // INET_DIAG_INFO

	opJump            = 1
	opLocalPortEquals = 11
)

const (
	openStates = 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_CLOSE_WAIT
	// portsPerDump keeps a filter's jumps within 16 bits.
	portsPerDump = 1000
	diagBuffer   = 32 << 10
)

// Socket is a TCP connection of any process in this network namespace.
type Socket struct {
	// Local and Remote are never IPv4-mapped, and have no zone.
	Local, Remote netip.AddrPort
	// Cookie names the socket until the next boot.
	Cookie uint64
	Info   tcpinfo.Info

	family uint8
	id     [diagIDLen]byte
}

// Sockets lists the TCP connections on these local ports that are past the
// handshake and not yet closed at this end, those waiting to be accepted
// included. It needs no privilege.
func Sockets(ports []uint16) ([]Socket, error) {
	conn, err := dialDiag()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	var sockets []Socket
	for some := range slices.Chunk(distinct(ports), portsPerDump) {
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			if sockets, err = appendSockets(sockets, conn, family, some); err != nil {
				return nil, fmt.Errorf("list TCP sockets (this needs the tcp_diag module): %w", err)
			}
		}
	}
	return sockets, nil
}

// DestroySockets resets connections that [Sockets] listed. One that is already
// gone is no error, and a newer one between the same ports is left alone.
// It needs CAP_NET_ADMIN.
func DestroySockets(sockets []Socket) error {
	conn, err := dialDiag()
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, s := range sockets {
		_, err := conn.Execute(diagRequest(unix.SOCK_DESTROY, netlink.Acknowledge, s.family, s.id))
		switch {
		case err == nil, errors.Is(err, unix.ENOENT), errors.Is(err, unix.ESTALE):
		case errors.Is(err, unix.EPERM):
			return fmt.Errorf("destroying sockets needs CAP_NET_ADMIN: %w", err)
		case errors.Is(err, unix.EOPNOTSUPP):
			return fmt.Errorf("destroying sockets needs a kernel built with CONFIG_INET_DIAG_DESTROY: %w", err)
		default:
			return fmt.Errorf("destroy the socket of %v: %w", s.Remote, err)
		}
	}
	return nil
}

func dialDiag() (*netlink.Conn, error) {
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, &netlink.Config{MessageBufferSize: diagBuffer})
	if err != nil {
		return nil, fmt.Errorf("open a sock_diag socket: %w", err)
	}
	return conn, nil
}

func diagRequest(kind netlink.HeaderType, flags netlink.HeaderFlags, family uint8, id [diagIDLen]byte) netlink.Message {
	data := binary.NativeEndian.AppendUint32([]byte{family, unix.IPPROTO_TCP, 1 << (diagTCPInfo - 1), 0}, openStates)
	return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: append(data, id[:]...)}
}

func appendSockets(sockets []Socket, conn *netlink.Conn, family uint8, ports []uint16) ([]Socket, error) {
	filter, err := netlink.MarshalAttributes([]netlink.Attribute{{Type: diagFilter, Data: portFilter(ports)}})
	if err != nil {
		return nil, err
	}
	request := diagRequest(unix.SOCK_DIAG_BY_FAMILY, netlink.Dump, family, [diagIDLen]byte{})
	request.Data = append(request.Data, filter...)
	replies, err := conn.Execute(request)
	if err != nil {
		return nil, err
	}
	sockets = slices.Grow(sockets, len(replies))
	for _, reply := range replies {
		s, err := decodeSocket(reply.Data)
		if err != nil {
			return nil, err
		}
		sockets = append(sockets, s)
	}
	return sockets, nil
}

// portFilter is a program for the kernel that accepts any of these local ports.
// Landing on its end accepts a socket, and landing four bytes past it refuses.
func portFilter(ports []uint16) (program []byte) {
	const opLen, perPort = 4, 12
	op := func(code, ifTrue uint8, ifFalse uint16) {
		program = binary.NativeEndian.AppendUint16(append(program, code, ifTrue), ifFalse)
	}
	for i, port := range ports {
		op(opLocalPortEquals, 2*opLen, perPort)
		op(0, 0, port)
		if left := len(ports) - 1 - i; left > 0 {
			op(opJump, opLen, uint16(left*perPort))
		}
	}
	return program
}

func decodeSocket(reply []byte) (Socket, error) {
	if len(reply) < diagReplyLen {
		return Socket{}, fmt.Errorf("a reply of only %d bytes", len(reply))
	}
	s := Socket{family: reply[0], id: [diagIDLen]byte(reply[4:])}
	end := func(port, addr []byte) netip.AddrPort {
		if s.family == unix.AF_INET {
			return netip.AddrPortFrom(netip.AddrFrom4([4]byte(addr)), binary.BigEndian.Uint16(port))
		}
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(addr)).Unmap(), binary.BigEndian.Uint16(port))
	}
	s.Local, s.Remote = end(s.id[0:], s.id[4:]), end(s.id[2:], s.id[20:])
	s.Cookie = uint64(binary.NativeEndian.Uint32(s.id[44:]))<<32 | uint64(binary.NativeEndian.Uint32(s.id[40:]))
	attributes, err := netlink.NewAttributeDecoder(reply[diagReplyLen:])
	if err != nil {
		return Socket{}, err
	}
	for attributes.Next() {
		if attributes.Type() == diagTCPInfo {
			s.Info = tcpinfo.Decode(attributes.Bytes())
		}
	}
	return s, attributes.Err()
}
