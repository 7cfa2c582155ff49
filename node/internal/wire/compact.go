package wire

import (
	"bytes"
	"encoding/hex"
	"math"
)

// Compact reads JSON in the one form that both we and stock software write: keys in order, no
// spaces and no escapes. That takes a tenth of encoding/json's time, which any other form needs.
// Each method takes the text that precedes its value.
type Compact struct {
	rest   []byte
	failed bool
}

// NewCompact starts at the front of text.
func NewCompact(text []byte) Compact { return Compact{rest: text} }

// Require fails the reading unless ok.
func (c *Compact) Require(ok bool) {
	if !ok {
		c.rest, c.failed = nil, true
	}
}

func (c *Compact) skip(text string) bool {
	if len(c.rest) < len(text) || string(c.rest[:len(text)]) != text {
		return false
	}
	c.rest = c.rest[len(text):]
	return true
}

// Expect reads exactly this text.
func (c *Compact) Expect(text string) { c.Require(c.skip(text)) }

// Text reads a string of printable ASCII, whose memory the result shares.
func (c *Compact) Text(before string) []byte {
	text := c.quoted(before)
	c.Require(!bytes.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '\\' }))
	return text
}

func (c *Compact) quoted(before string) (text []byte) {
	c.Expect(before)
	c.Expect(`"`)
	text, rest, closed := bytes.Cut(c.rest, []byte(`"`))
	c.rest = rest
	c.Require(closed)
	return text
}

// Hex reads a string of hex digits that fills into.
func (c *Compact) Hex(before string, into []byte) {
	text := c.quoted(before)
	if c.Require(len(text) == 2*len(into)); !c.failed {
		_, err := hex.Decode(into, text)
		c.Require(err == nil)
	}
}

// Int reads a number of up to 18 digits, without a sign.
func (c *Compact) Int(before string) (n int64) {
	c.Expect(before)
	digits := 0
	for ; digits < len(c.rest) && c.rest[digits]-'0' <= 9; digits++ {
		n = 10*n + int64(c.rest[digits]-'0')
	}
	valid := digits == 1 || digits > 1 && digits <= 18 && c.rest[0] != '0'
	c.rest = c.rest[digits:]
	c.Require(valid)
	return n
}

// Byte reads a number below 256.
func (c *Compact) Byte(before string) uint8 {
	n := c.Int(before)
	c.Require(n <= math.MaxUint8)
	return uint8(n)
}

// List calls readItem for each of up to limit items.
func (c *Compact) List(before string, limit int, readItem func()) {
	c.Expect(before)
	c.Expect("[")
	for count := 0; !c.failed && !c.skip("]"); count++ {
		if c.Require(count < limit && (count == 0 || c.skip(","))); !c.failed {
			readItem()
		}
	}
}

// Done reports whether all of the text had the form. If not, what was read means nothing.
func (c *Compact) Done() bool { return !c.failed && len(c.rest) == 0 }
