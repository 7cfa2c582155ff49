package server

import (
	"bytes"
	"net/netip"

	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Request is a call whose work is fresh and matches its payload.
type Request struct {
	rpc.Header
	From    netip.Addr // the zero value if unknown
	Bits    uint8      // what the work is worth, for kinds that demand more
	Payload []byte     // expanded by the time that a handler sees it

	version rpc.Version // of the response

	// Tail, which a handler may set, ends its answer. It may be shared, and is not changed.
	Tail []byte
}

// Abuse is the error for a request that no honest software sends. Its text
// becomes a ban's reason, so it never quotes the request.
type Abuse string

func (a Abuse) Error() string { return string(a) }

// Malformed is the error for a payload that does not decode.
func Malformed(kind rpc.Kind) error { return Abuse("malformed " + kind.String()) }

// Demand refuses work below what the kind costs.
func (r *Request) Demand(bits uint8) error {
	if r.Bits < bits {
		return Abuse("too little work for " + r.Kind.String())
	}
	return nil
}

// ExpectNothing accepts an empty object or no payload, which leaves a caller
// no say in what the response signs.
func (r *Request) ExpectNothing() error {
	if text := string(bytes.Join(bytes.Fields(r.Payload), nil)); text != "" && text != "{}" {
		return Abuse("payload where none belongs")
	}
	return nil
}

// DecodePrefixed reads a payload that is a length and that many bytes of JSON.
func (r *Request) DecodePrefixed(v any) error {
	fields := wire.NewReader(r.Payload)
	if fields.Prefixed(v); fields.End() != nil {
		return Malformed(r.Kind)
	}
	return nil
}

// Numbers is bytes that JSON holds as a list of numbers.
type Numbers []byte

// MarshalJSON writes the list. The standard decoder reads it unaided.
func (n Numbers) MarshalJSON() ([]byte, error) {
	return wire.AppendList(nil, "", n, wire.AppendInt), nil
}
