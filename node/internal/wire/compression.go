package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/pierrec/lz4/v4"
)

// A compression frame is one byte that names a method, then the data.

const (
	methodStored = 0
	methodLZ4    = 1 // the original length as a little-endian uint32, then one block
	methodBrotli = 2

	minLZ4Input = 64
	maxLZ4Ratio = 255 // no block expands further
)

// ErrTooLarge means that a frame holds more than its reader allows.
var ErrTooLarge = errors.New("compression frame expands past the limit")

// Compress frames data with LZ4, or unchanged if that is no longer.
func Compress(data []byte) []byte {
	if len(data) >= minLZ4Input {
		frame := make([]byte, 5+lz4.CompressBlockBound(len(data)))
		frame[0] = methodLZ4
		binary.LittleEndian.PutUint32(frame[1:], uint32(len(data)))
		if n, err := lz4.CompressBlock(data, frame[5:], nil); err == nil && n > 0 && 5+n < len(data) {
			return frame[:5+n]
		}
	}
	return append([]byte{methodStored}, data...)
}

// Expand returns a frame's content, which may be up to limit bytes and may
// share the frame's memory.
func Expand(frame []byte, limit int) (data []byte, err error) {
	if len(frame) == 0 {
		return nil, errors.New("empty compression frame")
	}
	switch method, body := frame[0], frame[1:]; method {
	case methodStored:
		data = body
	case methodLZ4:
		data, err = expandLZ4(body, limit)
	case methodBrotli:
		data, err = io.ReadAll(io.LimitReader(brotli.NewReader(bytes.NewReader(body)), int64(limit)+1))
	default:
		err = errors.New("unknown method")
	}
	if err != nil {
		return nil, fmt.Errorf("compression method %d: %w", frame[0], err)
	}
	if len(data) > limit {
		return nil, ErrTooLarge
	}
	return data, nil
}

func expandLZ4(body []byte, limit int) ([]byte, error) {
	if len(body) < 4 {
		return nil, io.ErrUnexpectedEOF
	}
	size, block := int64(binary.LittleEndian.Uint32(body)), body[4:]
	if size > int64(limit) {
		return nil, ErrTooLarge
	}
	if size > maxLZ4Ratio*int64(len(block)) {
		return nil, io.ErrUnexpectedEOF
	}
	data := make([]byte, size)
	n, err := lz4.UncompressBlock(block, data)
	if err != nil {
		return nil, err
	}
	if n != len(data) {
		return nil, io.ErrUnexpectedEOF
	}
	return data, nil
}
