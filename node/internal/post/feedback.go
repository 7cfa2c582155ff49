package post

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/pow"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Feedback is reactions to posts. They name no author: of each kind
// on each post only the record with the most work is kept, and that work
// estimates how many people reacted.

const (
	// FeedbackSize is the length of an encoded Record.
	FeedbackSize = 43
	// FeedbackEffort is how many salts one reaction tries.
	FeedbackEffort = 1 << 14
)

// FeedbackBits is the work on the request that submits a record.
func FeedbackBits(rules wire.Rules) uint8 { return rules.RequestBits + 4 }

// FeedbackKey says what a record is about.
type FeedbackKey struct {
	Post wire.Hash
	Type uint8
}

func (k FeedbackKey) subject() wire.Hash { return wire.Sum(k.Post[:], []byte{k.Type}) }

// Feedback is the work done for one Key.
type Feedback struct {
	FeedbackKey
	Salt wire.Salt
	Bits uint8
}

// MineFeedback returns the best of that many salts.
func MineFeedback(key FeedbackKey, tries int) Feedback {
	best, subject := Feedback{FeedbackKey: key}, key.subject()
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
func (r Feedback) Valid() bool { return pow.Bits(pow.Hash(r.subject(), r.Salt)) == r.Bits }

// Estimate is how many reactions it would take to find the record's work: at
// least 1, and right only in its order of magnitude.
func (r Feedback) Estimate() uint64 { return max(1, uint64(1)<<min(r.Bits, 63)/FeedbackEffort) }

// IsReport reports whether the type is one of those with which the web client complains of a post.
func (k FeedbackKey) IsReport() bool { return k.Type > 100 && k.Type < 200 }

// EncodeFeedback returns the records back to back.
func EncodeFeedback(records ...Feedback) []byte {
	b := make([]byte, 0, len(records)*FeedbackSize)
	for _, r := range records {
		b = append(append(b, 1), r.Post[:]...)
		b = append(append(b, r.Type), r.Salt[:]...)
		b = append(b, r.Bits)
	}
	return b
}

// ReadFeedback reads one record.
func ReadFeedback(r *wire.Reader) (record Feedback) {
	r.Version()
	r.Fill(record.Post[:])
	record.Type = uint8(r.Uint(1))
	r.Fill(record.Salt[:])
	record.Bits = uint8(r.Uint(1))
	return record
}

// ParseFeedback decodes whole records. It does not check their work.
func ParseFeedback(encoded []byte) (records []Feedback, err error) {
	for chunk := range slices.Chunk(encoded, FeedbackSize) {
		r := wire.NewReader(chunk)
		record := ReadFeedback(r)
		if err := r.End(); err != nil {
			return nil, fmt.Errorf("feedback record: %w", err)
		}
		records = append(records, record)
	}
	return records, nil
}

// BestFeedback holds the record with the most work for each Key.
type BestFeedback map[FeedbackKey]Feedback

// Merge keeps the record if it beats what is there and its work is real.
func (b BestFeedback) Merge(r Feedback) (kept bool) {
	if held, ok := b[r.FeedbackKey]; ok && held.Bits >= r.Bits || !r.Valid() {
		return false
	}
	b[r.FeedbackKey] = r
	return true
}

// Sorted returns the records by post, then type.
func (b BestFeedback) Sorted() []Feedback {
	return slices.SortedFunc(maps.Values(b), func(x, y Feedback) int {
		return cmp.Or(bytes.Compare(x.Post[:], y.Post[:]), cmp.Compare(x.Type, y.Type))
	})
}

// Beating returns those of the records that a server would take, if it holds the others.
func Beating(records, held []Feedback) []Feedback {
	bits := map[FeedbackKey]uint8{}
	for _, r := range held {
		bits[r.FeedbackKey] = r.Bits
	}
	return slices.DeleteFunc(slices.Clone(records), func(r Feedback) bool {
		has, known := bits[r.FeedbackKey]
		return known && r.Bits <= has
	})
}
