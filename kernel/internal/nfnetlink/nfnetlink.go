// Package nfnetlink sends requests to the kernel's netfilter subsystems.
package nfnetlink

import (
	"encoding/binary"
	"fmt"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// headerLen is the size of the netfilter header that precedes the attributes.
const headerLen = 4

// Dial opens a netfilter socket in the caller's network namespace.
func Dial() (*netlink.Conn, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, fmt.Errorf("open a netfilter socket: %w", err)
	}
	return conn, nil
}

// Request is one message to a subsystem.
type Request struct {
	Subsystem, Command uint8
	Resource           uint16
	// Flags is netlink.Acknowledge or netlink.Dump, with any others.
	Flags      netlink.HeaderFlags
	Attributes func(*netlink.AttributeEncoder)
}

// Do sends the request and returns the replies.
func (r Request) Do(conn *netlink.Conn) ([]netlink.Message, error) {
	encoder := netlink.NewAttributeEncoder()
	encoder.ByteOrder = binary.BigEndian
	r.Attributes(encoder)
	attributes, err := encoder.Encode()
	if err != nil {
		return nil, err
	}
	header := binary.BigEndian.AppendUint16([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0}, r.Resource)
	return conn.Execute(netlink.Message{
		Header: netlink.Header{
			Type:  netlink.HeaderType(r.Subsystem)<<8 | netlink.HeaderType(r.Command),
			Flags: netlink.Request | r.Flags,
		},
		Data: append(header, attributes...),
	})
}

// Attributes returns a decoder for a message's attributes.
func Attributes(m netlink.Message) (*netlink.AttributeDecoder, error) {
	if len(m.Data) < headerLen {
		return nil, fmt.Errorf("netfilter message of only %d bytes", len(m.Data))
	}
	decoder, err := netlink.NewAttributeDecoder(m.Data[headerLen:])
	if err != nil {
		return nil, err
	}
	decoder.ByteOrder = binary.BigEndian
	return decoder, nil
}
