package nettest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var be = binary.BigEndian

// Forger puts IP packets with any source on one link, past the sender's own
// routing and firewall. It is safe for concurrent use.
type Forger struct {
	fd int
	// addresses are the far end's hardware address and our own.
	addresses []byte
}

// NewForger sends from one end of a link to the other.
func NewForger(from, to End) (*Forger, error) {
	f := &Forger{}
	err := to.Namespace.withLink(to.Name, func(link netlink.Link) error {
		f.addresses = link.Attrs().HardwareAddr
		return nil
	})
	if err != nil {
		return nil, err
	}
	err = from.Namespace.withLink(from.Name, func(link netlink.Link) (err error) {
		f.addresses = slices.Concat(f.addresses, link.Attrs().HardwareAddr)
		if f.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); err != nil {
			return fmt.Errorf("open a packet socket: %w", err)
		}
		if err := unix.Bind(f.fd, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index}); err != nil {
			return errors.Join(fmt.Errorf("bind a packet socket: %w", err), unix.Close(f.fd))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Send sends IPv4 or IPv6 packets, such as those of [UDP], [SYN] and [Fragments].
// As on a real link, one that the far end has no room for is lost.
func (f *Forger) Send(packets ...[]byte) error {
	for _, packet := range packets {
		ethertype := []byte{unix.ETH_P_IP >> 8, unix.ETH_P_IP & 0xff}
		if len(packet) > 0 && packet[0]>>4 == 6 {
			be.PutUint16(ethertype, unix.ETH_P_IPV6)
		}
		if _, err := unix.Write(f.fd, slices.Concat(f.addresses, ethertype, packet)); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return fmt.Errorf("send a forged packet of %d bytes: %w", len(packet), err)
		}
	}
	return nil
}

// Close releases the socket.
func (f *Forger) Close() error { return unix.Close(f.fd) }

// UDP returns an IP packet that holds a valid datagram. Both ends are of one family.
func UDP(from, to netip.AddrPort, payload []byte) []byte {
	const headerLen, checksumAt = 8, 6
	segment := append(make([]byte, headerLen, headerLen+len(payload)), payload...)
	be.PutUint16(segment[4:], uint16(len(segment)))
	return transportPacket(from, to, unix.IPPROTO_UDP, segment, checksumAt)
}

// SYN returns an IP packet that opens a TCP connection. Both ends are of one family.
func SYN(from, to netip.AddrPort) []byte {
	const checksumAt = 16
	segment := []byte{7: 1, 12: 5 << 4, 13: 0x02, 14: 0xff, 19: 0} // sequence, header length, SYN, window
	return transportPacket(from, to, unix.IPPROTO_TCP, segment, checksumAt)
}

// ACK returns what would complete the handshake of [SYN], had it not guessed the server's sequence number.
func ACK(from, to netip.AddrPort) []byte {
	const checksumAt = 16
	segment := []byte{7: 2, 11: 1, 12: 5 << 4, 13: 0x10, 14: 0xff, 19: 0}
	return transportPacket(from, to, unix.IPPROTO_TCP, segment, checksumAt)
}

// Fragments cuts a packet of [UDP] or [SYN] into pieces that carry up to size
// bytes each, rounded down to a multiple of 8. The id ties them together.
func Fragments(packet []byte, size int, id uint16) (fragments [][]byte) {
	from, to, protocol, rest := packet[12:16], packet[16:20], packet[9], packet[20:]
	is6 := packet[0]>>4 == 6
	if is6 {
		from, to, protocol, rest = packet[8:24], packet[24:40], packet[6], packet[40:]
	}
	offset := 0
	for piece := range slices.Chunk(rest, max(size&^7, 8)) {
		var more uint16
		if offset+len(piece) < len(rest) {
			more = 1
		}
		if is6 {
			header := be.AppendUint32(be.AppendUint16([]byte{protocol, 0}, uint16(offset)|more), uint32(id))
			fragments = append(fragments, ip6Packet(from, to, unix.IPPROTO_FRAGMENT, append(header, piece...)))
		} else {
			fragments = append(fragments, ip4Packet(from, to, protocol, id, more<<13|uint16(offset/8), piece))
		}
		offset += len(piece)
	}
	return fragments
}

func transportPacket(from, to netip.AddrPort, protocol byte, segment []byte, checksumAt int) []byte {
	source, destination := from.Addr().Unmap().AsSlice(), to.Addr().Unmap().AsSlice()
	be.PutUint16(segment, from.Port())
	be.PutUint16(segment[2:], to.Port())
	sum := checksum(slices.Concat(source, destination, be.AppendUint16([]byte{0, protocol}, uint16(len(segment))), segment))
	if sum == 0 {
		sum = 0xffff // to UDP, zero means none
	}
	be.PutUint16(segment[checksumAt:], sum)
	if from.Addr().Unmap().Is4() {
		return ip4Packet(source, destination, protocol, 0, 0, segment)
	}
	return ip6Packet(source, destination, protocol, segment)
}

const hopLimit = 64

func ip4Packet(from, to []byte, protocol byte, id, fragment uint16, payload []byte) []byte {
	packet := slices.Concat([]byte{0x45, 8: hopLimit, 9: protocol, 11: 0}, from, to, payload)
	be.PutUint16(packet[2:], uint16(len(packet)))
	be.PutUint16(packet[4:], id)
	be.PutUint16(packet[6:], fragment)
	be.PutUint16(packet[10:], checksum(packet[:20]))
	return packet
}

func ip6Packet(from, to []byte, protocol byte, payload []byte) []byte {
	packet := slices.Concat([]byte{0x60, 6: protocol, 7: hopLimit}, from, to, payload)
	be.PutUint16(packet[4:], uint16(len(payload)))
	return packet
}

func checksum(data []byte) uint16 {
	var sum uint32
	for i, b := range data {
		sum += uint32(b) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
