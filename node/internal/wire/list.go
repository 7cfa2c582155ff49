package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// MaxList is the longest List.
const MaxList = 255

// List is a JSON list of up to MaxList items. It is never written as null,
// which stock software cannot read.
type List[T any] []T

// IDs is a List of hashes.
type IDs = List[Hash]

// MarshalJSON writes a list, even if it is empty.
func (l List[T]) MarshalJSON() ([]byte, error) { return json.Marshal(append([]T{}, l...)) }

// UnmarshalJSON refuses a longer list.
func (l *List[T]) UnmarshalJSON(text []byte) error {
	items, more, err := DecodeFirst[T](text, MaxList)
	if more {
		return fmt.Errorf("list of over %d items", MaxList)
	}
	*l = items
	return err
}

// DecodeFirst decodes the first items of a list, and allocates nothing for the others.
func DecodeFirst[T any](text []byte, limit int) (items []T, more bool, err error) {
	if string(text) == "[]" {
		return nil, false, nil
	}
	// A list with few commas has few items, and needs no Decoder, which is slow to make.
	if bytes.HasPrefix(text, []byte("[")) && bytes.Count(text, []byte(",")) < limit {
		err = json.Unmarshal(text, &items)
		return items, false, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	if opening, err := decoder.Token(); err != nil || opening != json.Delim('[') {
		return nil, false, errors.New("want a list")
	}
	for decoder.More() && len(items) < limit {
		var item T
		if err := decoder.Decode(&item); err != nil {
			return nil, false, err
		}
		items = append(items, item)
	}
	return items, decoder.More(), nil
}

// JoinIDs returns the ids back to back, as signatures cover them.
func JoinIDs(ids []Hash) []byte {
	b := make([]byte, 0, len(ids)*len(Hash{}))
	for _, id := range ids {
		b = append(b, id[:]...)
	}
	return b
}
