package rpc

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Version is a generation of the response envelope. A stock client reads only
// one, and its request does not say which.
type Version uint8

const (
	// V1 signs the request's content hash itself, which the caller chooses.
	V1 Version = 1
	// V2 signs that hash together with a salt of the server's.
	V2 Version = 2
)

const (
	v1HeaderSize = 216
	v2HeaderSize = v1HeaderSize + len(wire.Salt{})

	// MaxResponse is the length of the largest response envelope.
	MaxResponse = v2HeaderSize + MaxResponsePayload
)

// Response is a server's answer. The signature proves who answered a request
// with that content; it covers neither the kind nor the payload.
type Response struct {
	Version    Version
	Kind       Kind
	Compressed bool
	From       peer.PublicIdentity
	Signature  wire.Signature
	Salt       wire.Salt // V2 only
	Payload    []byte
}

// Sign makes r the signer's answer to the request with that content hash.
func (r *Response) Sign(signer *peer.Identity, content wire.Hash) {
	if r.Version == V2 {
		rand.Read(r.Salt[:])
	}
	r.From = signer.PublicIdentity
	r.Signature = signer.Sign(r.signedHash(content))
}

// Answers reports whether r was signed for a request with that content hash.
func (r *Response) Answers(content wire.Hash) bool {
	return peer.Signed(r.From.Key, r.signedHash(content), r.Signature)
}

func (r *Response) signedHash(content wire.Hash) wire.Hash {
	if r.Version == V1 {
		return content
	}
	return wire.Sum(r.Salt[:], content[:])
}

// Bytes returns the whole envelope.
func (r *Response) Bytes() []byte { return r.Before(nil) }

// Before returns the start of an envelope whose payload goes on with tail.
func (r *Response) Before(tail []byte) []byte {
	b := append(make([]byte, 0, v2HeaderSize+len(r.Payload)), byte(r.Version), flag(r.Compressed, flagCompressed))
	b = binary.LittleEndian.AppendUint16(b, uint16(r.Kind))
	b = append(append(b, r.From.Key[:]...), r.From.Commitment[:]...)
	b = append(r.From.Stamp.Append(b), r.Signature[:]...)
	if r.Version == V2 {
		b = append(b, r.Salt[:]...)
	}
	return append(binary.LittleEndian.AppendUint32(b, uint32(len(r.Payload)+len(tail))), r.Payload...)
}

// ParseResponse decodes an envelope of either version. The payload shares b's memory.
func ParseResponse(b []byte) (*Response, error) {
	size := v1HeaderSize
	if len(b) > 0 && Version(b[0]) == V2 {
		size = v2HeaderSize
	}
	if len(b) < size {
		return nil, fmt.Errorf("response of %d bytes is shorter than its header", len(b))
	}
	version := Version(b[0])
	if version != V1 && version != V2 {
		return nil, fmt.Errorf("unknown response version %d", version)
	}
	kind, err := parseKind(b, flagCompressed)
	if err != nil {
		return nil, err
	}
	length, payload := binary.LittleEndian.Uint32(b[size-4:]), b[size:]
	if length > MaxResponsePayload {
		return nil, fmt.Errorf("response payload of %d bytes is over the limit of %d", length, MaxResponsePayload)
	}
	if int(length) != len(payload) {
		return nil, fmt.Errorf("response declares %d bytes of payload and has %d", length, len(payload))
	}
	r := &Response{
		Version:    version,
		Kind:       kind,
		Compressed: b[1]&flagCompressed != 0,
		From: peer.PublicIdentity{
			Server: pow.Server{Key: wire.Hash(b[4:]), Commitment: wire.Hash(b[36:])},
			Stamp:  pow.ReadStamp(b[68:]),
		},
		Signature: wire.Signature(b[148:]),
		Payload:   payload,
	}
	if version == V2 {
		r.Salt = wire.Salt(b[212:])
	}
	return r, nil
}
