package store

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// What a row costs beside its content: its key, and bbolt's 16 bytes for each.
const (
	rowCost      = 126
	postOverhead = 54
	voteCost     = 94
)

// Usage is how much the store holds.
type Usage struct {
	Bytes, Locations, Posts, Feedback int64
}

// bucketRow is the one row that describes a location.
type bucketRow struct {
	Used       wire.Millis
	Overflowed bool
	Posts      uint8
	PostBytes  uint32
	Votes      uint32
}

func (s bucketRow) cost() int64 {
	return rowCost + int64(s.PostBytes) + int64(s.Posts)*postOverhead + int64(s.Votes)*voteCost
}

func (u *Usage) add(s bucketRow, sign int64) {
	u.Bytes += sign * s.cost()
	u.Locations += sign
	u.Posts += sign * int64(s.Posts)
	u.Feedback += sign * int64(s.Votes)
}

func pack[Row bucketRow | Usage](row Row) []byte {
	b, _ := binary.Append(nil, binary.BigEndian, row) // both types have a fixed size
	return withChecksum(b)
}

func unpack[Row bucketRow | Usage](b []byte, row *Row) error {
	content, err := checked(b)
	if err != nil {
		return err
	}
	if n, err := binary.Decode(content, binary.BigEndian, row); err != nil || n != len(content) {
		return fmt.Errorf("%w: a row has the wrong length", ErrDamaged)
	}
	return nil
}

func packPost(post Post) []byte {
	healed := byte(0)
	if post.Healed {
		healed = 1
	}
	return withChecksum(slices.Concat([]byte{healed}, post.Bytes))
}

// unpackPost returns a post that shares b's memory.
func unpackPost(b []byte) (Post, error) {
	content, err := checked(b)
	if err != nil {
		return Post{}, err
	}
	if len(content) < 1+len(wire.Hash{}) {
		return Post{}, fmt.Errorf("%w: a post is cut short", ErrDamaged)
	}
	return Post{Bytes: content[1:], Healed: content[0] == 1}, nil
}

// bbolt checks only its two meta pages, and readers drop a server that signs
// for one damaged post.
func withChecksum(content []byte) []byte {
	return binary.BigEndian.AppendUint32(content, crc32.ChecksumIEEE(content))
}

func checked(row []byte) ([]byte, error) {
	end := len(row) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(row[:end]) != binary.BigEndian.Uint32(row[end:]) {
		return nil, fmt.Errorf("%w: a row fails its checksum", ErrDamaged)
	}
	return row[:end], nil
}
