// Package nfnetlink sends requests to the kernel's netfilter subsystems.
package nfnetlink

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// headerLen is the size of the netfilter header that precedes the attributes.
	headerLen = 4
	// maxDatagram holds the most that the kernel sends at once.
	maxDatagram = 32 << 10
)

// Order is that of the numbers in attributes.
var Order = binary.BigEndian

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
	if failure := raw.Control(func(fd uintptr) { err = drain(int(fd), each) }); failure != nil {
		return failure
	}
	return err
}

// Follow passes on what arrives, until ctx ends.
func Follow(ctx context.Context, conn *netlink.Conn, each func(netlink.Message)) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) })() // It fails only once closed.
	failure := raw.Read(func(fd uintptr) bool { err = drain(int(fd), each); return err != nil })
	if ctx.Err() != nil {
		return nil
	}
	return errors.Join(err, failure)
}

// Dump passes on a subsystem's whole table, and never holds much of it.
func Dump(conn *netlink.Conn, subsystem, command uint8, each func(netlink.Message)) error {
	return exchange(conn, subsystem, command, netlink.Dump, each)
}

// Ask passes on the reply to a request without attributes. Unlike [Request.Do], it allocates no buffer.
func Ask(conn *netlink.Conn, subsystem, command uint8, each func(netlink.Message)) error {
	return exchange(conn, subsystem, command, 0, each)
}

func exchange(conn *netlink.Conn, subsystem, command uint8, flags netlink.HeaderFlags, each func(netlink.Message)) (err error) {
	header := netlink.Header{Type: netlink.HeaderType(subsystem)<<8 | netlink.HeaderType(command), Flags: netlink.Request | flags}
	if _, err := conn.Send(netlink.Message{Header: header, Data: make([]byte, headerLen)}); err != nil {
		return err
	}
	// Each read has the kernel queue the next part.
	failure := Drain(conn, func(m netlink.Message) {
		if m.Header.Type != netlink.Error && m.Header.Type != netlink.Done {
			each(m)
		} else if code := int32(binary.NativeEndian.Uint32(m.Data)); code < 0 {
			err = unix.Errno(-code)
		}
	})
	return errors.Join(err, failure)
}

// Body returns a message's attributes, for [Find].
func Body(m netlink.Message) []byte { return m.Data[min(len(m.Data), headerLen):] }

// Find returns the value at the end of a path of nested attributes, or nil. Unlike a decoder, it allocates nothing.
func Find(attributes []byte, path ...uint16) []byte {
	for len(path) > 0 {
		if len(attributes) < unix.NLA_HDRLEN {
			return nil
		}
		length, kind := int(binary.NativeEndian.Uint16(attributes)), binary.NativeEndian.Uint16(attributes[2:])
		switch {
		case length < unix.NLA_HDRLEN || length > len(attributes):
			return nil
		case kind&^(netlink.Nested|netlink.NetByteOrder) == path[0]:
			attributes, path = attributes[unix.NLA_HDRLEN:length], path[1:]
		default:
			attributes = attributes[min(len(attributes), length+-length&(unix.NLA_ALIGNTO-1)):]
		}
	}
	return attributes
}

func drain(fd int, each func(netlink.Message)) error {
	buffer := buffers.Get().(*[maxDatagram]byte)
	defer buffers.Put(buffer)
	var overflow error
	for {
		n, readErr := unix.Read(fd, buffer[:])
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
