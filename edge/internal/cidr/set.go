package cidr

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"math"
	"net"
	"net/netip"
	"slices"
	"sort"
	"time"
)

const (
	expiryBytes = 4
	never       = math.MaxUint32
)

// Set is a large, unchanging set of prefixes with their expiries, in 8 bytes for each
// IPv4 entry and 20 for each IPv6 one. The zero Set is empty. Its prefixes may nest,
// and the zero time stands for an entry that never ends.
type Set struct {
	groups []group
	// ends are the expiries of the entries that have one, in order.
	ends []uint32
}

func newSet(groups []group) *Set {
	s := &Set{groups: groups}
	for _, g := range groups {
		for i := range g.Len() {
			if g.end(i) != never {
				s.ends = append(s.ends, g.end(i))
			}
		}
	}
	slices.Sort(s.ends)
	return s
}

// shape is an address length in bytes, and a prefix length.
type shape struct{ addrBytes, bits int }

func shapeOf(p netip.Prefix) shape { return shape{p.Addr().BitLen() / 8, p.Bits()} }

func (s shape) is4() bool { return s.addrBytes == net.IPv4len }

// compare puts IPv4 first, and long prefixes before short ones.
func (s shape) compare(other shape) int {
	return cmp.Or(s.addrBytes-other.addrBytes, other.bits-s.bits)
}

// group is the sorted records of one shape: an address, then its expiry in Unix seconds.
type group struct {
	shape
	records []byte
}

func (g *group) width() int          { return g.addrBytes + expiryBytes }
func (g *group) Len() int            { return len(g.records) / g.width() }
func (g *group) record(i int) []byte { return g.records[i*g.width():][:g.width()] }
func (g *group) key(i int) []byte    { return g.record(i)[:g.addrBytes] }
func (g *group) end(i int) uint32    { return binary.BigEndian.Uint32(g.record(i)[g.addrBytes:]) }

func (g *group) expiry(i int) time.Time {
	if end := g.end(i); end != never {
		return time.Unix(int64(end), 0)
	}
	return time.Time{}
}

func (g *group) at(i int) (netip.Prefix, time.Time) {
	addr, _ := netip.AddrFromSlice(g.key(i))
	return netip.PrefixFrom(addr, g.bits), g.expiry(i)
}

// search returns the index of the first record at or after addr.
func (g *group) search(addr netip.Addr) (index int, found bool) {
	wide := addr.As16()
	key := wide[len(wide)-g.addrBytes:]
	if !g.is4() {
		return sort.Find(g.Len(), func(i int) int { return bytes.Compare(key, g.key(i)) })
	}
	const width = net.IPv4len + expiryBytes
	wanted, count := binary.BigEndian.Uint32(key), len(g.records)/width
	keyAt := func(i int) uint32 { return binary.BigEndian.Uint32(g.records[i*width:]) }
	index = sort.Search(count, func(i int) bool { return keyAt(i) >= wanted })
	return index, index < count && keyAt(index) == wanted
}

// Len counts the entries, ended ones included.
func (s *Set) Len() (n int) {
	for _, g := range s.groups {
		n += g.Len()
	}
	return n
}

// Running counts the entries that have not ended.
func (s *Set) Running(now time.Time) int {
	return s.Len() - sort.Search(len(s.ends), func(i int) bool { return int64(s.ends[i]) > now.Unix() })
}

// All yields every entry, grouped by prefix length.
func (s *Set) All() iter.Seq2[netip.Prefix, time.Time] {
	return func(yield func(netip.Prefix, time.Time) bool) {
		for _, g := range s.groups {
			for i := range g.Len() {
				if !yield(g.at(i)) {
					return
				}
			}
		}
	}
}

// Expiry looks up exactly this prefix.
func (s *Set) Expiry(p netip.Prefix) (expires time.Time, found bool) {
	want := shapeOf(p)
	for at := range s.groups {
		if g := &s.groups[at]; g.shape == want {
			if i, found := g.search(p.Addr()); found {
				return g.expiry(i), true
			}
			break
		}
	}
	return expires, false
}

// Match returns the longest running entry that covers the whole of p.
func (s *Set) Match(now time.Time, p netip.Prefix) (match netip.Prefix, expires time.Time, found bool) {
	want := shapeOf(p)
	for _, g := range s.groups {
		if g.addrBytes != want.addrBytes || g.bits > want.bits {
			continue
		}
		if i, ok := g.search(netip.PrefixFrom(p.Addr(), g.bits).Masked().Addr()); ok && int64(g.end(i)) > now.Unix() {
			match, expires = g.at(i)
			return match, expires, true
		}
	}
	return match, expires, false
}

// Within yields the entries that lie inside the masked prefix p.
func (s *Set) Within(p netip.Prefix) iter.Seq2[netip.Prefix, time.Time] {
	want := shapeOf(p)
	return func(yield func(netip.Prefix, time.Time) bool) {
		for _, g := range s.groups {
			if g.addrBytes != want.addrBytes || g.bits < want.bits {
				continue
			}
			for i, _ := g.search(p.Addr()); i < g.Len(); i++ {
				inner, expires := g.at(i)
				if !p.Contains(inner.Addr()) {
					break
				}
				if !yield(inner, expires) {
					return
				}
			}
		}
	}
}

// Without counts the prefixes of s that other lacks, and returns the first few.
func (s *Set) Without(other *Set, few int) (count int, first []netip.Prefix) {
	first = []netip.Prefix{}
	allNew := other.Len() == 0
	for p := range s.All() {
		if allNew && count == few {
			return s.Len(), first
		}
		if _, shared := other.Expiry(p); shared {
			continue
		}
		if count++; count <= few {
			first = append(first, p)
		}
	}
	return count, first
}

// Overlaps reports whether a running entry covers p, or any entry lies inside it.
func (s *Set) Overlaps(now time.Time, p netip.Prefix) bool {
	for range s.Within(p) {
		return true
	}
	_, _, covered := s.Match(now, p)
	return covered
}
