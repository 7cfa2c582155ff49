package ipset

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

const (
	// chunk keeps a message's elements within one attribute's 64 KiB.
	chunk = 1000
	// revision of hash:net: an old one, which every kernel has.
	revision = 3
	// From linux/netfilter/ipset: IPSET_FLAG_LIST_HEADER and IPSET_ERR_HASH_FULL.
	listHeaderOnly = 1 << 2
	errHashFull    = unix.Errno(nl.IPSET_ERR_TYPE_SPECIFIC)

	bigEndian = netlink.NetByteOrder
)

// element is a member of a set. Zero seconds means permanent.
type element struct {
	prefix  netip.Prefix
	seconds uint32
	// noMatch marks an exception, which only other programs write.
	noMatch bool
}

// conn speaks the ipset protocol. The netlink library's own client can
// neither write in batches nor count a set without listing it.
type conn struct {
	*netlink.Conn
}

type encoder = netlink.AttributeEncoder

func (c conn) do(command uint8, flags netlink.HeaderFlags, set string, more func(*encoder)) ([]netlink.Message, error) {
	replies, err := nfnetlink.Request{
		Subsystem: unix.NFNL_SUBSYS_IPSET, Command: command, Flags: flags,
		Attributes: func(e *encoder) {
			e.Uint8(nl.IPSET_ATTR_PROTOCOL, nl.IPSET_PROTOCOL)
			if set != "" {
				e.String(nl.IPSET_ATTR_SETNAME, set)
			}
			if more != nil {
				more(e)
			}
		},
	}.Do(c.Conn)
	var errno unix.Errno
	if errors.As(err, &errno) && errno == errHashFull {
		err = layer.ErrFull
	} else if errno > nl.IPSET_ERR_PRIVATE {
		err = nl.IPSetError(errno)
	}
	return replies, err
}

func (c conn) command(verb string, command uint8, set string, more func(*encoder)) error {
	// Without netlink.Excl, adding a member again or deleting a missing one succeeds.
	if _, err := c.do(command, netlink.Acknowledge, set, more); err != nil {
		return fmt.Errorf("%s set %s: %w", verb, set, err)
	}
	return nil
}

// create makes a set with buckets for the expected size, and room for limit.
func (c conn) create(set string, family uint8, expected, limit int) error {
	return c.command("create", nl.IPSET_CMD_CREATE, set, func(e *encoder) {
		e.String(nl.IPSET_ATTR_TYPENAME, "hash:net")
		e.Uint8(nl.IPSET_ATTR_REVISION, revision)
		e.Uint8(nl.IPSET_ATTR_FAMILY, family)
		e.Nested(nl.IPSET_ATTR_DATA, func(e *encoder) error {
			e.Uint32(nl.IPSET_ATTR_HASHSIZE|bigEndian, uint32(max(expected/2, 1024)))
			e.Uint32(nl.IPSET_ATTR_MAXELEM|bigEndian, uint32(limit))
			e.Uint32(nl.IPSET_ATTR_TIMEOUT|bigEndian, 0)
			return nil
		})
	})
}

func (c conn) destroy(set string) error {
	return c.command("destroy", nl.IPSET_CMD_DESTROY, set, nil)
}

func (c conn) flush(set string) error {
	return c.command("flush", nl.IPSET_CMD_FLUSH, set, nil)
}

func (c conn) rename(set, to string) error {
	return c.command("rename", nl.IPSET_CMD_RENAME, set, func(e *encoder) { e.String(nl.IPSET_ATTR_SETNAME2, to) })
}

func (c conn) swap(set, with string) error {
	return c.command("swap", nl.IPSET_CMD_SWAP, set, func(e *encoder) { e.String(nl.IPSET_ATTR_SETNAME2, with) })
}

func (c conn) add(set string, elements []element) error {
	return c.write("add to", nl.IPSET_CMD_ADD, set, elements)
}

func (c conn) remove(set string, elements []element) error {
	return c.write("delete from", nl.IPSET_CMD_DEL, set, elements)
}

func (c conn) write(verb string, command uint8, set string, elements []element) error {
	for part := range slices.Chunk(elements, chunk) {
		err := c.command(verb, command, set, func(e *encoder) {
			e.Uint32(nl.IPSET_ATTR_LINENO, 0) // required of a batch
			e.Nested(nl.IPSET_ATTR_ADT, func(e *encoder) error {
				for _, el := range part {
					e.Nested(nl.IPSET_ATTR_DATA, el.encode)
				}
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (el element) encode(e *encoder) error {
	e.Nested(nl.IPSET_ATTR_IP, func(e *encoder) error {
		kind := uint16(nl.IPSET_ATTR_IPADDR_IPV6)
		if el.prefix.Addr().Is4() {
			kind = nl.IPSET_ATTR_IPADDR_IPV4
		}
		e.Bytes(kind|bigEndian, el.prefix.Addr().AsSlice())
		return nil
	})
	e.Uint8(nl.IPSET_ATTR_CIDR, uint8(el.prefix.Bits()))
	e.Uint32(nl.IPSET_ATTR_TIMEOUT|bigEndian, el.seconds)
	return nil
}

// sizes returns every set's name and size, counting expired members not yet collected.
func (c conn) sizes() (map[string]int, error) {
	replies, err := c.do(nl.IPSET_CMD_LIST, netlink.Dump, "", func(e *encoder) { e.Uint32(nl.IPSET_ATTR_FLAGS|bigEndian, listHeaderOnly) })
	if err != nil {
		return nil, fmt.Errorf("list sets: %w", err)
	}
	sizes := map[string]int{}
	var name string
	return sizes, eachAttribute(replies, func(d *netlink.AttributeDecoder) {
		switch d.Type() {
		case nl.IPSET_ATTR_SETNAME:
			name = d.String()
			sizes[name] = 0
		case nl.IPSET_ATTR_DATA:
			eachNested(d, func(d *netlink.AttributeDecoder) {
				if d.Type() == nl.IPSET_ATTR_ELEMENTS {
					sizes[name] = int(d.Uint32())
				}
			})
		}
	})
}

// members returns a set's running members.
func (c conn) members(set string) (elements []element, err error) {
	replies, err := c.do(nl.IPSET_CMD_LIST, netlink.Dump, set, nil)
	if err != nil {
		return nil, fmt.Errorf("read set %s: %w", set, err)
	}
	err = eachAttribute(replies, func(d *netlink.AttributeDecoder) {
		if d.Type() == nl.IPSET_ATTR_ADT {
			eachNested(d, func(d *netlink.AttributeDecoder) { elements = append(elements, decodeElement(d)) })
		}
	})
	return elements, err
}

func decodeElement(d *netlink.AttributeDecoder) element {
	var (
		addr    netip.Addr
		bits    uint8
		seconds uint32
		flags   uint32
	)
	eachNested(d, func(d *netlink.AttributeDecoder) {
		switch d.Type() {
		case nl.IPSET_ATTR_IP:
			eachNested(d, func(d *netlink.AttributeDecoder) { addr, _ = netip.AddrFromSlice(d.Bytes()) })
		case nl.IPSET_ATTR_CIDR:
			bits = d.Uint8()
		case nl.IPSET_ATTR_TIMEOUT:
			seconds = d.Uint32()
		case nl.IPSET_ATTR_CADT_FLAGS:
			flags = d.Uint32()
		}
	})
	return element{netip.PrefixFrom(addr, int(bits)), seconds, flags&nl.IPSET_FLAG_NOMATCH != 0}
}

func eachAttribute(messages []netlink.Message, visit func(*netlink.AttributeDecoder)) error {
	for _, m := range messages {
		d, err := nfnetlink.Attributes(m)
		if err != nil {
			return err
		}
		for d.Next() {
			visit(d)
		}
		if err := d.Err(); err != nil {
			return err
		}
	}
	return nil
}

func eachNested(d *netlink.AttributeDecoder, visit func(*netlink.AttributeDecoder)) {
	d.Nested(func(d *netlink.AttributeDecoder) error {
		for d.Next() {
			visit(d)
		}
		return nil
	})
}
