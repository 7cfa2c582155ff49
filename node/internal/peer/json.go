package peer

import (
	"encoding/json"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// JSONSize is room enough for the JSON of a usual record.
const JSONSize = 1200

// AppendJSON appends before, and then what encoding/json makes of the record.
func AppendJSON(b []byte, before string, r Record) []byte {
	b = wire.AppendHex(append(b, before...), `{"id":`, r.ID[:])
	b = wire.AppendHex(b, `,"vkb":`, r.Key[:])
	b = wire.AppendHex(b, `,"pqcb":`, r.Commitment[:])
	b = appendWork(b, `,"pi":`, r.Identity)
	b = appendWork(b, `,"pcd":`, r.BestOfDay)
	b = appendWork(b, `,"pcm":`, r.BestOfMonth)
	b = appendText(b, `,"ver":`, r.Version)
	b = appendText(b, `,"addr":`, r.Address)
	b = wire.AppendInt(b, `,"ts":`, r.SignedAt)
	return append(wire.AppendHex(b, `,"sig":`, r.Signature[:]), '}')
}

func appendWork(b []byte, before string, w Work) []byte {
	b = wire.AppendHex(append(b, before...), `{"sp":`, w.Sponsor[:])
	b = wire.AppendInt(b, `,"t":`, w.Time)
	b = wire.AppendHex(b, `,"ch":`, w.Content[:])
	b = wire.AppendHex(b, `,"s":`, w.Salt[:])
	return append(wire.AppendInt(b, `,"z":`, w.Bits), '}')
}

func appendText(b []byte, before, text string) []byte {
	quoted, _ := json.Marshal(text) // a string always encodes
	return append(append(b, before...), quoted...)
}

// MaxListed is how many records of a List are read.
const MaxListed = 32

// List is a JSON list of records, not yet verified. They are only hints, so
// those past MaxListed are dropped.
type List []Record

// MarshalJSON writes a list, even if it is empty.
func (p List) MarshalJSON() ([]byte, error) { return p.JSON(), nil }

// JSON returns the list's text, and spares it encoding/json's second pass.
func (p List) JSON() []byte {
	return wire.AppendList(make([]byte, 0, len(p)*JSONSize), "", p, AppendJSON)
}

// UnmarshalJSON keeps the first MaxListed.
func (p *List) UnmarshalJSON(text []byte) (err error) {
	*p, _, err = wire.DecodeFirst[Record](text, MaxListed)
	return err
}
