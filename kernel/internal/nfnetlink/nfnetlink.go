// Package nfnetlink sends requests to the kernel's netfilter subsystems.
package nfnetlink

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// headerLen is the size of the netfilter header that precedes the attributes.
	headerLen = 4
	// maxDatagram holds the most that the kernel sends at once.
	maxDatagram = 32 << 10
)

var buffers = sync.Pool{New: func() any { return new([maxDatagram]byte) }}

// Dial opens a netfilter socket in the caller's network namespace.
func Dial() (*netlink.Conn, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{MessageBufferSize: maxDatagram})
	if err != nil {
		return nil, fmt.Errorf("open a netfilter socket: %w", err)
	}
	// Otherwise an error quotes the whole request, which may not fit the buffer.
	if err := conn.SetOption(netlink.CapAcknowledge, true); err != nil {
		return nil, errors.Join(err, conn.Close())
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

// Drain reads, without waiting, everything that is queued on the socket.
func Drain(conn *netlink.Conn, each func(netlink.Message)) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	buffer := buffers.Get().(*[maxDatagram]byte)
	defer buffers.Put(buffer)
	var overflow error
	for {
		var n int
		var readErr error
		if err := raw.Control(func(fd uintptr) { n, readErr = unix.Read(int(fd), buffer[:]) }); err != nil {
			return err
		}
		switch {
		case errors.Is(readErr, unix.EAGAIN):
			return overflow
		case errors.Is(readErr, unix.ENOBUFS):
			overflow = readErr
			continue
		case readErr != nil:
			return readErr
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return err
		}
		for _, m := range messages {
			each(netlink.Message{Header: netlink.Header{Type: netlink.HeaderType(m.Header.Type)}, Data: m.Data})
		}
	}
}
