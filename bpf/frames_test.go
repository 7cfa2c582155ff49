package bpf

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	hopByHop  = unix.IPPROTO_HOPOPTS
	routing   = unix.IPPROTO_ROUTING
	fragment  = unix.IPPROTO_FRAGMENT
	authentic = unix.IPPROTO_AH
	destOpts  = unix.IPPROTO_DSTOPTS
	protoTCP  = unix.IPPROTO_TCP
	protoUDP  = unix.IPPROTO_UDP
	protoICMP = unix.IPPROTO_ICMP
	protoIC6  = unix.IPPROTO_ICMPV6
	protoGRE  = unix.IPPROTO_GRE

	flagSYN, flagRST, flagACK = 0x02, 0x04, 0x10

	moreFragments = 0x2000
	dontFragment  = 0x4000
)

var be = binary.BigEndian

// payload is what follows an IP header, with the protocol number that announces it.
type payload struct {
	protocol byte
	bytes    []byte
}

func transport(protocol byte, port uint16, size int) payload {
	bytes := make([]byte, size)
	be.PutUint16(bytes, 40000)
	be.PutUint16(bytes[2:], port)
	return payload{protocol, bytes}
}

func tcp(port uint16) payload { return transport(protoTCP, port, 20) }
func udp(port uint16) payload { return transport(protoUDP, port, 8) }

func syn(port uint16) payload { return tcp(port).flagged(flagSYN) }

func (p payload) flagged(flags byte) payload {
	p.bytes[13] = flags
	return p
}

func (p payload) from(port uint16) payload {
	be.PutUint16(p.bytes, port)
	return p
}

func icmp(protocol, kind, code byte) payload {
	return payload{protocol, []byte{kind, code, 7: 0}}
}

func (p payload) cutTo(size int) payload {
	return payload{p.protocol, p.bytes[:size]}
}

// behind puts an IPv6 extension header of the given size before the payload.
func (p payload) behind(kind byte, size int) payload {
	header := make([]byte, size)
	header[0], header[1] = p.protocol, byte(size/8-1)
	if kind == authentic {
		header[1] = byte(size/4 - 2)
	}
	return payload{kind, append(header, p.bytes...)}
}

func (p payload) behindChain(headers int) payload {
	for range headers {
		p = p.behind(destOpts, 8)
	}
	return p
}

func (p payload) fragmentAt(offset uint16) payload {
	p = p.behind(fragment, 8)
	be.PutUint16(p.bytes[2:], offset|1)
	return p
}

func ethernet(ethertype uint16, packet ...[]byte) []byte {
	return append(be.AppendUint16(make([]byte, 12), ethertype), slices.Concat(packet...)...)
}

func ip4(source netip.Addr, fragmentField uint16, optionBytes int, p payload) []byte {
	header := make([]byte, 20+optionBytes)
	header[0], header[8], header[9] = 0x40|byte(len(header)/4), 64, p.protocol
	be.PutUint16(header[2:], uint16(len(header)+len(p.bytes)))
	be.PutUint16(header[6:], fragmentField)
	copy(header[12:], source.AsSlice())
	return ethernet(unix.ETH_P_IP, header, p.bytes)
}

func ip6(source netip.Addr, p payload) []byte {
	header := make([]byte, 40)
	header[0], header[6], header[7] = 0x60, p.protocol, 64
	be.PutUint16(header[4:], uint16(len(p.bytes)))
	copy(header[8:], source.AsSlice())
	return ethernet(unix.ETH_P_IPV6, header, p.bytes)
}

func frameFrom(source netip.Addr, p payload) []byte {
	if source.Is4() {
		return ip4(source, 0, 0, p)
	}
	return ip6(source, p)
}

// tagged adds VLAN tags, outermost first.
func tagged(frame []byte, tagTypes ...uint16) []byte {
	var tags []byte
	for _, tagType := range tagTypes {
		tags = be.AppendUint16(be.AppendUint16(tags, tagType), 7)
	}
	return slices.Concat(frame[:12], tags, frame[12:])
}
