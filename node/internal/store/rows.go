package store

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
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
	*u = u.plus(Usage{s.cost(), 1, int64(s.Posts), int64(s.Votes)}, sign)
}

func (u Usage) plus(v Usage, sign int64) Usage {
	return Usage{u.Bytes + sign*v.Bytes, u.Locations + sign*v.Locations, u.Posts + sign*v.Posts, u.Feedback + sign*v.Feedback}
}

// Minus returns how much u exceeds v.
func (u Usage) Minus(v Usage) Usage { return u.plus(v, -1) }

func pack[Row bucketRow | Usage | bucket.Location](row Row) []byte {
	b, _ := binary.Append(nil, binary.BigEndian, row) // these types have a fixed size
	return withChecksum(b)
}

func unpack[Row bucketRow | Usage | bucket.Location](b []byte, row *Row) error {
	content, err := checked(b)
	if err != nil {
		return err
	}
	if n, err := binary.Decode(content, binary.BigEndian, row); err != nil || n != len(content) {
		return fmt.Errorf("%w: a row has the wrong length", ErrDamaged)
	}
	return nil
}

// The flags that open a post's row.
const (
	healedFlag = 1 << iota
	openedFlag // the author and time follow the post

	openedSize = len(wire.Hash{}) + 8
)

func packPost(post Post) []byte {
	row := slices.Concat([]byte{0}, post.Bytes)
	if post.Healed {
		row[0] |= healedFlag
	}
	if post.Opened() {
		row[0] |= openedFlag
		row = append(append(row, post.Author[:]...), post.Time.Bytes()...)
	}
	return withChecksum(row)
}

// unpackPost returns a post that shares b's memory.
func unpackPost(b []byte) (Post, error) {
	content, err := checked(b)
	if err != nil {
		return Post{}, err
	}
	end := len(content)
	if end > 0 && content[0]&openedFlag != 0 {
		end -= openedSize
	}
	if end < 1+len(wire.Hash{}) {
		return Post{}, fmt.Errorf("%w: a post is cut short", ErrDamaged)
	}
	post := Post{Bytes: content[1:end], Healed: content[0]&healedFlag != 0}
	if rest := content[end:]; len(rest) > 0 {
		post.Author, post.Time = wire.Hash(rest), wire.ReadMillis(rest[len(post.Author):])
	}
	return post, nil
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
