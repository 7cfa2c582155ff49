// Package wire is a binary form for the messages between processes that JSON would hold up.
package wire

import (
	"encoding/binary"
	"errors"
	"math"
	"net/netip"
	"time"
)

// ErrMalformed means that the bytes are not those of one message.
var ErrMalformed = errors.New("the fields do not fit the message")

// Message has one method for both directions, so that the two cannot disagree.
type Message interface {
	// Code passes each field to the coder, in a fixed order.
	Code(*Coder)
}

// Coder either writes the fields that it is given, or fills them in.
type Coder struct {
	data []byte
	// whole is a copy of all that is being read, which the texts share.
	whole           string
	reading, failed bool
}

// Encode returns a message's bytes.
func Encode(m Message) []byte {
	c := Coder{data: make([]byte, 0, 512)}
	m.Code(&c)
	return c.data
}

// Decode fills in an empty message. Its texts are parts of one string, so clone those that are kept.
func Decode(data []byte, m Message) error {
	c := Coder{data: data, whole: string(data), reading: true}
	if m.Code(&c); c.failed || len(c.data) > 0 {
		return ErrMalformed
	}
	return nil
}

func (c *Coder) fail() { c.data, c.failed = nil, true }

// number writes n and returns it, or returns the one that it has read.
func (c *Coder) number(n int64) int64 {
	if !c.reading {
		c.data = binary.AppendVarint(c.data, n)
		return n
	}
	n, size := binary.Varint(c.data)
	if size <= 0 {
		c.fail()
		return 0
	}
	c.data = c.data[size:]
	return n
}

// take reads a length, and that many bytes.
func (c *Coder) take() (taken []byte) {
	size := c.number(0)
	if size < 0 || size > int64(len(c.data)) {
		c.fail()
		return nil
	}
	taken, c.data = c.data[:size], c.data[size:]
	return taken
}

// Int codes integers.
func Int[N ~int | ~int64](c *Coder, fields ...*N) {
	for _, field := range fields {
		if n := c.number(int64(*field)); c.reading {
			*field = N(n)
		}
	}
}

// Bool codes up to 63 flags together.
func (c *Coder) Bool(fields ...*bool) {
	var bits int64
	for i, field := range fields {
		if *field {
			bits |= 1 << i
		}
	}
	if bits = c.number(bits); c.reading {
		for i, field := range fields {
			*field = bits>>i&1 != 0
		}
	}
}

// Float codes numbers, which may arrive as infinite or as no number.
func (c *Coder) Float(fields ...*float64) {
	for _, field := range fields {
		if n := c.number(int64(math.Float64bits(*field))); c.reading {
			*field = math.Float64frombits(uint64(n))
		}
	}
}

// Time codes an instant to the microsecond. It arrives in UTC.
func (c *Coder) Time(field *time.Time) {
	if n := c.number(field.UnixMicro()); c.reading {
		*field = time.UnixMicro(n).UTC()
	}
}

// Text codes strings of any bytes.
func (c *Coder) Text(fields ...*string) {
	for _, field := range fields {
		if c.reading {
			size := len(c.take())
			end := len(c.whole) - len(c.data)
			*field = c.whole[end-size : end]
		} else {
			c.number(int64(len(*field)))
			c.data = append(c.data, *field...)
		}
	}
}

// Addr codes an address without its zone.
func (c *Coder) Addr(field *netip.Addr) {
	if c.reading {
		*field, _ = netip.AddrFromSlice(c.take()) // Any other length is the zero address.
		return
	}
	size, whole := field.BitLen()/8, field.As16()
	c.number(int64(size))
	c.data = append(c.data, whole[len(whole)-size:]...)
}

// Prefix codes a prefix, which may arrive invalid or unmasked.
func (c *Coder) Prefix(field *netip.Prefix) {
	addr, bits := field.Addr(), field.Bits()
	c.Addr(&addr)
	if Int(c, &bits); c.reading {
		*field = netip.PrefixFrom(addr, bits)
	}
}

// Slice codes each element. More than most are malformed, since a short one can decode to a large struct.
func Slice[T any](c *Coder, field *[]T, most int, each func(*Coder, *T)) {
	if n := c.number(int64(len(*field))); c.reading {
		if n < 0 || n > int64(min(most, len(c.data))) {
			c.fail()
		} else if n > 0 {
			*field = make([]T, n)
		}
	}
	for i := range *field {
		each(c, &(*field)[i])
	}
}

// Optional codes what a pointer refers to, unless it is nil.
func Optional[T any](c *Coder, field **T, code func(*Coder, *T)) {
	present := *field != nil
	if c.Bool(&present); present {
		if c.reading {
			*field = new(T)
		}
		code(c, *field)
	}
}
