package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// MaxList is the longest List.
	MaxList = 255
	// MaxPeers is how many of a message's Peers are read.
	MaxPeers = 32
)

// List is a JSON list of up to MaxList items. It is never written as null,
// which stock software cannot read.
type List[T any] []T

// IDs is a List of hashes.
type IDs = List[wire.Hash]

// MarshalJSON writes a list, even if it is empty.
func (l List[T]) MarshalJSON() ([]byte, error) { return json.Marshal(append([]T{}, l...)) }

// UnmarshalJSON refuses a longer list.
func (l *List[T]) UnmarshalJSON(text []byte) error {
	items, more, err := head[T](text, MaxList)
	if more {
		return fmt.Errorf("list of over %d items", MaxList)
	}
	*l = items
	return err
}

// Peers is a JSON list of records, not yet verified. They are only hints, so
// those past MaxPeers are dropped.
type Peers []peer.Record

// MarshalJSON writes a list, even if it is empty.
func (p Peers) MarshalJSON() ([]byte, error) { return p.JSON(), nil }

// JSON returns the list's text, and spares it encoding/json's second pass.
func (p Peers) JSON() []byte {
	return wire.AppendList(make([]byte, 0, len(p)*peer.JSONSize), "", p, peer.AppendJSON)
}

// UnmarshalJSON keeps the first MaxPeers.
func (p *Peers) UnmarshalJSON(text []byte) (err error) {
	*p, _, err = head[peer.Record](text, MaxPeers)
	return err
}

// head decodes the first items of a list, and allocates nothing for the others.
func head[T any](text []byte, limit int) (items []T, more bool, err error) {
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

// Join returns the ids back to back, as signatures cover them.
func Join(ids []wire.Hash) []byte {
	b := make([]byte, 0, len(ids)*len(wire.Hash{}))
	for _, id := range ids {
		b = append(b, id[:]...)
	}
	return b
}
