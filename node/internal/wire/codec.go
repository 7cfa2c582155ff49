package wire

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
)

// Payloads are joined from big-endian integers, length-prefixed fields and JSON.

// MaxJSON is the longest JSON text in a post, bundle, token or payload of theirs.
const MaxJSON = 1 << 20

// JSON encodes a value that is made of our own types, none of which can fail.
func JSON(v any) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return text
}

// ParseJSON decodes up to MaxJSON bytes.
func ParseJSON[T any](text []byte) (v T, err error) {
	r := NewReader(text)
	r.JSON(uint64(len(text)), &v)
	return v, r.End()
}

// Prefixed returns v's JSON behind its length in 8 bytes.
func Prefixed(v any) []byte {
	text := JSON(v)
	return append(Uint64(len(text)), text...)
}

// Uint64 returns n in 8 bytes.
func Uint64(n int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// Uint32 returns n in 4 bytes.
func Uint32(n int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }

// Bool returns one byte, 0 or 1.
func Bool(set bool) []byte {
	if set {
		return []byte{1}
	}
	return []byte{0}
}

// Frame joins a bundle's JSON header and its body, behind a version and both lengths.
func Frame(header []byte, body ...[]byte) []byte {
	size := 0
	for _, part := range body {
		size += len(part)
	}
	b := append(make([]byte, 0, 1+8+8+len(header)+size), 1)
	b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, uint64(len(header))), uint64(size))
	b = append(b, header...)
	for _, part := range body {
		b = append(b, part...)
	}
	return b
}

// ParseFrame decodes the header of what Frame wrote, and returns the body.
func ParseFrame(encoded []byte, header any) (body []byte, err error) {
	r := NewReader(encoded)
	r.Version()
	headerSize, bodySize := r.Uint(8), r.Uint(8)
	r.JSON(headerSize, header)
	body = r.Take(bodySize)
	return body, r.End()
}

// Reader takes fields from the front of a byte string, whose memory they share.
// After its first error it yields zero values, and End reports that error.
type Reader struct {
	rest []byte
	err  error
}

// NewReader starts at the front of b.
func NewReader(b []byte) *Reader { return &Reader{rest: b} }

// Fail records err, unless it is nil or an earlier error stands.
func (r *Reader) Fail(err error) {
	if r.err == nil && err != nil {
		r.rest, r.err = nil, err
	}
}

// Take reads n bytes.
func (r *Reader) Take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.Fail(fmt.Errorf("field of %d bytes with only %d left", n, len(r.rest)))
		return nil
	}
	field := r.rest[:n:n]
	r.rest = r.rest[n:]
	return field
}

// Fill reads len(into) bytes.
func (r *Reader) Fill(into []byte) { copy(into, r.Take(uint64(len(into)))) }

// Rest reads all that is left.
func (r *Reader) Rest() []byte { return r.Take(uint64(len(r.rest))) }

// Uint reads an integer of size bytes.
func (r *Reader) Uint(size uint64) (n uint64) {
	for _, b := range r.Take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

// Bool reads one byte, which must be 0 or 1.
func (r *Reader) Bool() bool {
	b := r.Uint(1)
	if b > 1 {
		r.Fail(fmt.Errorf("flag is %d, want 0 or 1", b))
	}
	return b == 1
}

// Version reads one byte, which must be 1.
func (r *Reader) Version() {
	if version := r.Uint(1); version != 1 {
		r.Fail(fmt.Errorf("unknown version %d", version))
	}
}

// JSON decodes the next n bytes into v.
func (r *Reader) JSON(n uint64, v any) {
	if n > MaxJSON {
		r.Fail(fmt.Errorf("JSON of %d bytes is over the limit of %d", n, MaxJSON))
	}
	if text := r.Take(n); r.err == nil {
		r.Fail(json.Unmarshal(text, v))
	}
}

// Prefixed decodes JSON that follows its length.
func (r *Reader) Prefixed(v any) { r.JSON(r.Uint(8), v) }

// End returns the first error. Bytes left unread are one.
func (r *Reader) End() error {
	if len(r.rest) > 0 {
		r.Fail(fmt.Errorf("%d bytes follow the last field", len(r.rest)))
	}
	return r.err
}
