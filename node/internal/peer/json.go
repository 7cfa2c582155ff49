package peer

import (
	"encoding/json"
	"strings"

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
	escaped := func(r rune) bool {
		return r < ' ' || r > '~' || r == '"' || r == '\\' || r == '<' || r == '>' || r == '&'
	}
	if !strings.ContainsFunc(text, escaped) {
		return append(append(append(append(b, before...), '"'), text...), '"')
	}
	quoted, _ := json.Marshal(text) // a string always encodes
	return append(append(b, before...), quoted...)
}

// ReadJSON reads what AppendJSON writes.
func ReadJSON(c *wire.Compact) (r Record) {
	c.Hex(`{"id":`, r.ID[:])
	c.Hex(`,"vkb":`, r.Key[:])
	c.Hex(`,"pqcb":`, r.Commitment[:])
	r.Identity = readWork(c, `,"pi":`)
	r.BestOfDay = readWork(c, `,"pcd":`)
	r.BestOfMonth = readWork(c, `,"pcm":`)
	r.Version = string(c.Text(`,"ver":`))
	r.Address = string(c.Text(`,"addr":`))
	r.SignedAt = wire.Millis(c.Int(`,"ts":`))
	c.Hex(`,"sig":`, r.Signature[:])
	c.Expect("}")
	return r
}

func readWork(c *wire.Compact, before string) (w Work) {
	c.Expect(before)
	c.Hex(`{"sp":`, w.Sponsor[:])
	w.Time = wire.Millis(c.Int(`,"t":`))
	c.Hex(`,"ch":`, w.Content[:])
	c.Hex(`,"s":`, w.Salt[:])
	w.Bits = c.Byte(`,"z":`)
	c.Expect("}")
	return w
}

// MaxListed is how many records of a List are read.
const MaxListed = 32

// List is a JSON list of records, not yet verified. They are only hints, so
// those past MaxListed are dropped.
type List []Record

// MarshalJSON writes a list, even if it is empty.
func (p List) MarshalJSON() ([]byte, error) { return wire.AppendList(nil, "", p, AppendJSON), nil }

// UnmarshalJSON keeps the first MaxListed.
func (p *List) UnmarshalJSON(text []byte) (err error) {
	*p, _, err = wire.DecodeFirst[Record](text, MaxListed)
	return err
}
