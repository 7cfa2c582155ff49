package ipset

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"
	"time"

	"github.com/gaissmai/bart"
	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/internal/layer"
	"github.com/hv-edge/hv-edge/kernel/internal/nfnetlink"
)

const (
	maxNameLen = 31
	// bitmaskAttribute is IPSET_ATTR_BITMASK.
	bitmaskAttribute = 12
)

// header describes a set.
type header struct {
	kind string
	// size counts expired members that are not yet collected.
	size int
	// netmask is the length of every member of a hash:ip set, if not zero.
	netmask    int
	hasBitmask bool
}

// Read lists a set that belongs to another program.
func Read(name string, most int) ([]layer.Entry, error) {
	if name == "" || len(name) > maxNameLen || strings.ContainsRune(name, 0) {
		return nil, fmt.Errorf("%q cannot name an ipset: use 1 to %d bytes of text", name, maxNameLen)
	}
	socket, err := nfnetlink.Dial()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	entries, err := conn{socket}.readForeign(name, most)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.EINVAL): // the latter from a kernel without ipset
		return nil, fmt.Errorf("ipset %q: %w", name, missingError{})
	case errors.Is(err, unix.EPERM):
		return nil, fmt.Errorf("reading ipset %q needs CAP_NET_ADMIN: %w", name, err)
	case err != nil:
		return nil, fmt.Errorf("ipset %q: %w", name, err)
	}
	return entries, nil
}

type missingError struct{}

func (missingError) Error() string { return "no such set" }
func (missingError) Unwrap() error { return fs.ErrNotExist }

func (c conn) readForeign(name string, most int) ([]layer.Entry, error) {
	tooMany := func(size int) error { return fmt.Errorf("it has %d entries, and the limit is %d", size, most) }
	h, err := c.header(name)
	switch {
	case err != nil:
		return nil, err
	case h.kind != "hash:ip" && h.kind != "hash:net":
		return nil, fmt.Errorf("its type is %s, and only hash:ip and hash:net can be followed", h.kind)
	case h.hasBitmask:
		return nil, errors.New("it has a bitmask, so its entries are not prefixes")
	case h.size/2 > most: // too many to be worth listing, even if half have expired
		return nil, tooMany(h.size)
	}
	found, err := c.members(name)
	if err != nil {
		return nil, err
	}
	var holes bart.Lite
	for _, el := range found {
		if el.noMatch && el.prefix.IsValid() {
			holes.Insert(el.prefix)
		}
	}
	entries, now := make([]layer.Entry, 0, len(found)), time.Now()
	for _, el := range found {
		if el.noMatch || !el.prefix.IsValid() {
			continue
		}
		addr := el.prefix.Addr()
		var expires time.Time
		if el.seconds > 0 {
			expires = now.Add(time.Duration(el.seconds) * time.Second)
		}
		for _, prefix := range subtract(netip.PrefixFrom(addr, cmp.Or(el.prefix.Bits(), h.netmask, addr.BitLen())), &holes) {
			entries = append(entries, layer.Entry{Prefix: prefix, Expires: expires})
		}
	}
	if len(entries) > most {
		return nil, tooMany(len(entries))
	}
	return entries, nil
}

// subtract returns prefix without the holes inside it.
func subtract(prefix netip.Prefix, holes *bart.Lite) []netip.Prefix {
	if !holes.OverlapsPrefix(prefix) {
		return []netip.Prefix{prefix}
	}
	var left netipx.IPSetBuilder
	left.AddPrefix(prefix)
	for hole := range holes.Subnets(prefix) {
		left.RemovePrefix(hole)
	}
	rest, _ := left.IPSet() // It fails only for an invalid prefix.
	return rest.Prefixes()
}

func (c conn) header(set string) (h header, err error) {
	replies, err := c.do(nl.IPSET_CMD_LIST, netlink.Dump, set, func(e *encoder) { e.Uint32(nl.IPSET_ATTR_FLAGS|bigEndian, listHeaderOnly) })
	if err != nil {
		return h, err
	}
	err = eachAttribute(replies, func(d *netlink.AttributeDecoder) {
		switch d.Type() {
		case nl.IPSET_ATTR_TYPENAME:
			h.kind = d.String()
		case nl.IPSET_ATTR_DATA:
			eachNested(d, h.decode)
		}
	})
	return h, err
}

func (h *header) decode(d *netlink.AttributeDecoder) {
	switch d.Type() {
	case nl.IPSET_ATTR_ELEMENTS:
		h.size = int(d.Uint32())
	case nl.IPSET_ATTR_NETMASK:
		h.netmask = int(d.Uint8())
	case bitmaskAttribute:
		h.hasBitmask = true
	}
}
