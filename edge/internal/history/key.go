package history

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
)

const (
	// A key's first byte is 0 for no prefix, or one of these plus its length.
	key4, key6 = 1, 64
)

func appendKey(keys []byte, p netip.Prefix) []byte {
	if !p.IsValid() {
		return append(keys, 0)
	}
	tag := byte(key6 + p.Bits())
	if p.Addr().Is4() {
		tag = byte(key4 + p.Bits())
	}
	return append(append(keys, tag), p.Addr().AsSlice()[:keySize(tag)-1]...)
}

func keySize(tag byte) int {
	switch {
	case tag == 0:
		return 1
	case tag < key6:
		return 1 + 4
	case tag <= key6+64:
		return 1 + 8
	default:
		return 1 + 16
	}
}

func readKey(key []byte) netip.Prefix {
	switch {
	case key[0] == 0:
		return netip.Prefix{}
	case key[0] < key6:
		return netip.PrefixFrom(netip.AddrFrom4([4]byte(key[1:])), int(key[0]-key4))
	default:
		var addr [16]byte
		copy(addr[:], key[1:])
		return netip.PrefixFrom(netip.AddrFrom16(addr), int(key[0]-key6))
	}
}

// near is the first 64 bits of a wanted prefix, by which most keys are turned down unread.
type near struct {
	all, is4 bool
	top      uint64
	bits     int
}

func nearTo(p netip.Prefix) near {
	return near{!p.IsValid(), p.Addr().Is4(), binary.BigEndian.Uint64(append(p.Addr().AsSlice(), make([]byte, 8)...)), p.Bits()}
}

func (n *near) mayOverlap(key []byte) bool {
	switch {
	case len(key) == 1+4 && n.is4:
		return bits.LeadingZeros64(uint64(binary.BigEndian.Uint32(key[1:]))<<32^n.top) >= min(n.bits, int(key[0]-key4))
	case len(key) > 1+4 && !n.is4:
		return bits.LeadingZeros64(binary.BigEndian.Uint64(key[1:])^n.top) >= min(n.bits, int(key[0]-key6), 64)
	}
	return n.all
}
