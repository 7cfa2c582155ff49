// Package feedback holds reactions to posts. They name no author: of each kind
// on each post only the record with the most work is kept, and that work
// estimates how many people reacted.
package feedback

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// RecordSize is the length of an encoded Record.
	RecordSize = 43
	// Effort is how many salts one reaction tries.
	Effort = 1 << 14
)

// SubmitBits is the work on the request that submits a record.
func SubmitBits(rules network.Rules) uint8 { return rules.RequestBits + 4 }

// Key says what a record is about.
type Key struct {
	Post wire.Hash
	Type uint8
}

func (k Key) subject() wire.Hash { return wire.Sum(k.Post[:], []byte{k.Type}) }

// Record is the work done for one Key.
type Record struct {
	Key
	Salt wire.Salt
	Bits uint8
}

// Mine returns the best of that many salts.
func Mine(key Key, tries int) Record {
	best, subject := Record{Key: key}, key.subject()
	var salt wire.Salt
	rand.Read(salt[:])
	for range tries {
		binary.LittleEndian.PutUint64(salt[:], binary.LittleEndian.Uint64(salt[:])+1)
		if bits := pow.Bits(pow.Hash(subject, salt)); bits >= best.Bits {
			best.Salt, best.Bits = salt, bits
		}
	}
	return best
}

// Valid reports whether the record's work is exactly what it claims.
func (r Record) Valid() bool { return pow.Bits(pow.Hash(r.subject(), r.Salt)) == r.Bits }

// Encode returns the records back to back.
func Encode(records ...Record) []byte {
	b := make([]byte, 0, len(records)*RecordSize)
	for _, r := range records {
		b = append(append(b, 1), r.Post[:]...)
		b = append(append(b, r.Type), r.Salt[:]...)
		b = append(b, r.Bits)
	}
	return b
}

// ParseRecords decodes whole records. It does not check their work.
func ParseRecords(encoded []byte) (records []Record, err error) {
	for chunk := range slices.Chunk(encoded, RecordSize) {
		var record Record
		r := codec.NewReader(chunk)
		r.Version()
		r.Fill(record.Post[:])
		record.Type = uint8(r.Uint(1))
		r.Fill(record.Salt[:])
		record.Bits = uint8(r.Uint(1))
		if err := r.End(); err != nil {
			return nil, fmt.Errorf("feedback record: %w", err)
		}
		records = append(records, record)
	}
	return records, nil
}

// Best holds the record with the most work for each Key.
type Best map[Key]Record

// Merge keeps the record if it beats what is there and its work is real.
func (b Best) Merge(r Record) (kept bool) {
	if held, ok := b[r.Key]; ok && held.Bits >= r.Bits || !r.Valid() {
		return false
	}
	b[r.Key] = r
	return true
}

// Sorted returns the records by post, then type.
func (b Best) Sorted() (records []Record) {
	for _, r := range b {
		records = append(records, r)
	}
	slices.SortFunc(records, func(x, y Record) int {
		return cmp.Or(bytes.Compare(x.Post[:], y.Post[:]), cmp.Compare(x.Type, y.Type))
	})
	return records
}
