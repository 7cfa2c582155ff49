package cidr

import (
	"bytes"
	"encoding/binary"
	"errors"
)

const groupHeaderBytes = 6

var errMalformed = errors.New("malformed prefix set")

// AppendTo writes each group: its shape in two bytes, its count in four, and its
// records. The list store holds this, so a change here is a change of its format.
func (s *Set) AppendTo(data []byte) []byte {
	for _, g := range s.groups {
		data = binary.BigEndian.AppendUint32(append(data, byte(g.addrBytes), byte(g.bits)), uint32(g.Len()))
		data = append(data, g.records...)
	}
	return data
}

// DecodeSet is the inverse of AppendTo. The set keeps data.
func DecodeSet(data []byte) (*Set, error) {
	var groups []group
	for len(data) > 0 {
		if len(data) < groupHeaderBytes {
			return nil, errMalformed
		}
		g := group{shape: shape{int(data[0]), int(data[1])}}
		size := uint64(binary.BigEndian.Uint32(data[2:])) * uint64(g.width())
		if data = data[groupHeaderBytes:]; size > uint64(len(data)) {
			return nil, errMalformed
		}
		g.records, data = data[:size], data[size:]
		if !g.wellFormed() || len(groups) > 0 && groups[len(groups)-1].compare(g.shape) >= 0 {
			return nil, errMalformed
		}
		groups = append(groups, g)
	}
	return newSet(groups), nil
}

func (g *group) wellFormed() bool {
	for i := range g.Len() {
		if p, _ := g.at(i); !p.IsValid() || p != p.Masked() || i > 0 && bytes.Compare(g.key(i-1), g.key(i)) >= 0 {
			return false
		}
	}
	return true
}
