package nft

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

// element is a member of a set of addresses. The zero timeout means never.
type element struct {
	addr    netip.Addr
	timeout time.Duration
}

// step is what a transaction does with its elements.
type step uint16

const (
	adding   step = unix.NFT_MSG_NEWSETELEM
	deleting step = unix.NFT_MSG_DELSETELEM
)

// transact takes up to a chunk of elements through the steps, in one transaction.
// The library's own encoding of an element takes longer than the kernel takes to store it.
func (c *conn) transact(set *nftables.Set, elements []element, steps ...step) error {
	bound := func(kind netlink.HeaderType) netlink.Message {
		header := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
		return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: header}
	}
	messages := []netlink.Message{bound(unix.NFNL_MSG_BATCH_BEGIN)}
	c.encoded = c.encoded[:0]
	for _, s := range steps {
		start := len(c.encoded)
		c.encoded = appendElements(c.encoded, set, elements, s)
		header := netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | netlink.HeaderType(s), Flags: netlink.Request | netlink.Acknowledge}
		if s == adding {
			header.Flags |= netlink.Create
		}
		messages = append(messages, netlink.Message{Header: header, Data: c.encoded[start:]})
	}
	if _, err := c.socket.SendMessages(append(messages, bound(unix.NFNL_MSG_BATCH_END))); err != nil {
		return err
	}
	return c.acknowledged(len(steps))
}

// acknowledged need not wait: the kernel has answered by the time that sending returns.
func (c *conn) acknowledged(requests int) (refusal error) {
	err := nfnetlink.Drain(c.socket, func(m netlink.Message) {
		if m.Header.Type != netlink.Error {
			return
		}
		requests--
		if code := int32(binary.NativeEndian.Uint32(m.Data)); code != 0 && refusal == nil {
			refusal = unix.Errno(-code)
		}
	})
	if err = errors.Join(refusal, err); err == nil && requests > 0 {
		return errors.New("the kernel did not acknowledge a transaction")
	}
	return err
}

func appendElements(b []byte, set *nftables.Set, elements []element, s step) []byte {
	b = append(b, byte(table.Family), unix.NFNETLINK_V0, 0, 0)
	b = appendName(b, unix.NFTA_SET_ELEM_LIST_TABLE, table.Name)
	b = appendName(b, unix.NFTA_SET_ELEM_LIST_SET, set.Name)
	all := len(b)
	b = begin(b, unix.NFTA_SET_ELEM_LIST_ELEMENTS|netlink.Nested)
	for _, e := range elements {
		one := len(b)
		b = begin(b, unix.NFTA_LIST_ELEM|netlink.Nested)
		key := len(b)
		b = begin(b, unix.NFTA_SET_ELEM_KEY|netlink.Nested)
		value, wide := len(b), e.addr.As16()
		b = append(begin(b, unix.NFTA_DATA_VALUE), wide[len(wide)-e.addr.BitLen()/8:]...)
		end(b, value)
		end(b, key)
		if s == adding && e.timeout != 0 {
			timeout := len(b)
			b = binary.BigEndian.AppendUint64(begin(b, unix.NFTA_SET_ELEM_TIMEOUT), uint64(e.timeout.Milliseconds()))
			end(b, timeout)
		}
		end(b, one)
	}
	end(b, all)
	return b
}

// begin starts an attribute, and end fills in the length of the one that starts there.
func begin(b []byte, kind uint16) []byte {
	return binary.NativeEndian.AppendUint16(append(b, 0, 0), kind)
}
func end(b []byte, start int) { binary.NativeEndian.PutUint16(b[start:], uint16(len(b)-start)) }

func appendName(b []byte, kind uint16, name string) []byte {
	start := len(b)
	b = append(append(begin(b, kind), name...), 0)
	end(b, start)
	return append(b, make([]byte, -len(b)&(unix.NLA_ALIGNTO-1))...)
}
