package rpc

import (
	"encoding/binary"
	"fmt"

	"github.com/hv-edge/hv-edge/node/internal/pow"
)

// HeaderSize is the length of the part of a request that precedes its payload.
const HeaderSize = 88

const (
	requestVersion = 1

	flagCompressed  = 0x01
	flagServerKnown = 0x02
)

// Header opens a request, and holds all that is needed to judge its work.
type Header struct {
	Kind        Kind
	Compressed  bool      // the payload is a compression frame
	ServerKnown bool      // the work is bound to the receiver's keys
	Stamp       pow.Stamp // Content is the hash of the payload as sent
	Length      uint32    // of the payload as sent
}

// Bytes returns the encoded header, to which the payload is appended.
func (h Header) Bytes() []byte {
	b := make([]byte, 0, HeaderSize)
	b = append(b, requestVersion, flag(h.Compressed, flagCompressed)|flag(h.ServerKnown, flagServerKnown))
	b = binary.LittleEndian.AppendUint16(b, uint16(h.Kind))
	b = h.Stamp.Append(b)
	return binary.LittleEndian.AppendUint32(b, h.Length)
}

// ParseHeader decodes a request's header.
func ParseHeader(b [HeaderSize]byte) (Header, error) {
	if b[0] != requestVersion {
		return Header{}, fmt.Errorf("unknown request version %d", b[0])
	}
	kind, err := parseKind(b[:], flagCompressed|flagServerKnown)
	if err != nil {
		return Header{}, err
	}
	return Header{
		Kind:        kind,
		Compressed:  b[1]&flagCompressed != 0,
		ServerKnown: b[1]&flagServerKnown != 0,
		Stamp:       pow.ReadStamp(b[4:]),
		Length:      binary.LittleEndian.Uint32(b[4+pow.StampSize:]),
	}, nil
}

// parseKind checks the flags and kind, which both envelopes keep in bytes 1 to 3.
func parseKind(b []byte, knownFlags byte) (Kind, error) {
	if b[1]&^knownFlags != 0 {
		return 0, fmt.Errorf("unknown flags %#02x", b[1])
	}
	kind := Kind(binary.LittleEndian.Uint16(b[2:]))
	if kind >= kindCount {
		return 0, fmt.Errorf("unknown %v", kind)
	}
	return kind, nil
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}
