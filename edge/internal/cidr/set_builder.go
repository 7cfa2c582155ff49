package cidr

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"sort"
	"time"
)

// SetBuilder collects the entries of a Set. The zero SetBuilder is ready for use.
type SetBuilder struct {
	groups map[shape]*group
	// last saves most entries a lookup in the map.
	last *group
}

func (b *SetBuilder) groupOf(s shape) *group {
	if b.last != nil && b.last.shape == s {
		return b.last
	}
	if b.groups == nil {
		b.groups = map[shape]*group{}
	}
	if b.groups[s] == nil {
		b.groups[s] = &group{shape: s}
	}
	b.last = b.groups[s]
	return b.last
}

// Add takes a valid, masked prefix. Of two entries for one prefix, the longer-lived
// counts. An expiry is rounded up to a second, and one after 2106 never comes.
func (b *SetBuilder) Add(p netip.Prefix, expires time.Time) {
	g, end := b.groupOf(shapeOf(p)), int64(never)
	if !expires.IsZero() {
		end = min(max(expires.Add(time.Second-1).Unix(), 0), never)
	}
	wide := p.Addr().As16()
	if len(g.records)+g.width() > cap(g.records) {
		g.records = slices.Grow(g.records, len(g.records)) // append alone grows by a quarter
	}
	g.records = binary.BigEndian.AppendUint32(append(g.records, wide[len(wide)-g.addrBytes:]...), uint32(end))
}

// Set returns what has been added.
func (b *SetBuilder) Set() *Set {
	var groups []group
	for _, g := range b.groups {
		g.sort()
		kept := make([]byte, 0, len(g.records))
		for i := range g.Len() {
			// The expiry is part of the order, so the last of a run lives longest.
			if i+1 == g.Len() || !bytes.Equal(g.key(i), g.key(i+1)) {
				kept = append(kept, g.record(i)...)
			}
		}
		groups = append(groups, group{g.shape, kept})
	}
	slices.SortFunc(groups, func(a, b group) int { return a.compare(b.shape) })
	return newSet(groups)
}

// SetOf returns the set of these masked prefixes, which never end.
func SetOf(prefixes ...netip.Prefix) *Set {
	var b SetBuilder
	for _, p := range prefixes {
		b.Add(p, time.Time{})
	}
	return b.Set()
}

// sort counts IPv4 records into place a byte at a time, which is many times quicker than comparing them.
func (g *group) sort() {
	if !g.is4() {
		sort.Sort(g)
		return
	}
	const width = net.IPv4len + expiryBytes
	from, to := g.records, make([]byte, len(g.records))
	for digit := width - 1; digit >= 0; digit-- {
		var next [256]int
		for at := digit; at < len(from); at += width {
			next[from[at]] += width
		}
		if slices.Contains(next[:], len(from)) {
			continue // every record has the same byte here
		}
		start := 0
		for value, size := range next {
			next[value], start = start, start+size
		}
		for at := 0; at < len(from); at += width {
			record := [width]byte(from[at:])
			*(*[width]byte)(to[next[record[digit]]:]) = record
			next[record[digit]] += width
		}
		from, to = to, from
	}
	g.records = from
}

func (g *group) Less(i, j int) bool { return bytes.Compare(g.record(i), g.record(j)) < 0 }

func (g *group) Swap(i, j int) {
	var spare [16 + expiryBytes]byte
	copy(spare[:], g.record(i))
	copy(g.record(i), g.record(j))
	copy(g.record(j), spare[:])
}
