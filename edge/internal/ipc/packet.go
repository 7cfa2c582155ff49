package ipc

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/hv-edge/hv-edge/edge/internal/wire"
)

// A packet is its kind, a number that pairs a reply with its call, the length of the
// method's name, that name, and a body: in JSON, unless it is a [wire.Message].
type packet struct {
	kind   kind
	number uint64
	method string
	body   []byte
	fds    FDs
}

type kind byte

const (
	notice kind = iota
	call
	reply
	// The body of a failure is the error's text.
	failure
	// spilled is added to a kind if the body is in the first descriptor, a sealed file.
	spilled kind = 0x80
)

const (
	headerBytes = 10
	// A longer body is spilled.
	inlineBytes = 32 << 10
	packetBytes = headerBytes + 255 + inlineBytes
	mostFDs     = 250
)

var errMalformed = errors.New("a malformed message")

// Limits bound what the other end can make this one read and decode.
type Limits struct {
	// Bytes is the size of one body. Values bounds its members and elements together,
	// since a short one can decode to a large struct.
	Bytes, Values int
	// Calls is how many are answered at once.
	Calls int
}

// encode returns the packet's bytes and descriptors. Call release once they are sent.
func (p packet) encode() (data []byte, fds FDs, release func(), err error) {
	release, fds = func() {}, p.fds
	if len(p.body) > inlineBytes {
		file, err := Seal(p.body)
		if err != nil {
			return nil, nil, nil, err
		}
		p.kind, p.body, fds, release = p.kind|spilled, nil, slices.Concat(file, fds), file.Close
	}
	data = append(make([]byte, 0, headerBytes+len(p.method)+len(p.body)), byte(p.kind))
	data = append(binary.BigEndian.AppendUint64(data, p.number), byte(len(p.method)))
	return append(append(data, p.method...), p.body...), fds, release, nil
}

// decodePacket takes over fds, unless it fails. The body may be part of data.
func decodePacket(data []byte, fds FDs, limits Limits) (p packet, err error) {
	if len(data) < headerBytes || len(data) < headerBytes+int(data[headerBytes-1]) || kind(data[0])&^spilled > failure {
		return p, errMalformed
	}
	named := headerBytes + int(data[headerBytes-1])
	p = packet{kind(data[0]) &^ spilled, binary.BigEndian.Uint64(data[1:]), string(data[headerBytes:named]), data[named:], fds}
	if kind(data[0])&spilled != 0 {
		if p.body, err = fds.Read(0, limits.Bytes); err != nil {
			return p, err
		}
		p.fds = fds[1:]
	}
	if bytes.Count(p.body, []byte(",")) >= limits.Values {
		return p, fmt.Errorf("a message with over %d values", limits.Values)
	}
	fds[:len(fds)-len(p.fds)].Close()
	return p, nil
}

// pack puts a value, and the descriptors that it has attached, in the packet.
func pack[T any](p packet, value *T) (_ packet, err error) {
	if a, ok := any(value).(carrier); ok {
		p.fds = *a.attached()
	}
	if m, ok := any(value).(wire.Message); ok {
		p.body = wire.Encode(m)
	} else {
		p.body, err = json.Marshal(value)
	}
	return p, err
}

// unpack closes the packet's descriptors, unless the value has taken them.
func unpack[T any](p packet) (value T, err error) {
	if m, ok := any(&value).(wire.Message); ok {
		err = wire.Decode(p.body, m)
	} else {
		err = json.Unmarshal(p.body, &value)
	}
	if err != nil {
		err = fmt.Errorf("%w: %.200w", errMalformed, err)
	} else if a, ok := any(&value).(carrier); ok {
		*a.attached(), p.fds = p.fds, nil
	}
	p.fds.Close()
	return value, err
}
