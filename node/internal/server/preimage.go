package server

import (
	"bytes"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// Layouts of what a server signs, other than responses.
const (
	// A bundle header of either sort opens with a time and a location.
	locationStart, locationEnd = 8, 40
	// A feedback bundle's goes on with a hash and a signature.
	feedbackHeaderSize = locationEnd + 32 + 64
	// A post bundle's goes on with two flags, a count, an id and a length for
	// each post, any healed ids, and a hash.
	emptyBundleHeaderSize = locationEnd + 3 + 32
	bytesPerPost          = 32 + 8
)

// jsonOpenings are fragments of the keys with which requests begin. Compression
// leaves one of them whole, and no hash can be steered to hold one in a place
// that anyone reads.
var jsonOpenings = [][]byte{
	[]byte("bucket_"), []byte("location"), []byte("_millis"), []byte(`"peer`), []byte(`"id":"`), []byte(`"url":`),
}

// resemblesStatement reports whether payload has the layout of something that
// the server would vouch for by signing its hash. A version 1 response signs
// exactly that hash, so such a payload must never get one, not even an error.
// Stats are signed unhashed, and are always longer than a hash.
func (s *Server) resemblesStatement(payload []byte) bool {
	// All four tokens and Peer records open with the signer's id; a record has its key next.
	if bytes.HasPrefix(payload, s.Identity.ID[:]) || len(payload) > 32 && bytes.HasPrefix(payload[32:], s.Identity.Key[:]) {
		return true
	}
	return resemblesHeader(payload) && s.mayNameLocation(payload)
}

func resemblesHeader(payload []byte) bool {
	if len(payload) < emptyBundleHeaderSize {
		return false
	}
	overflowed, sealed, posts := payload[locationEnd], payload[locationEnd+1], int(payload[locationEnd+2])
	healedIDs := len(payload) - emptyBundleHeaderSize - posts*bytesPerPost
	return len(payload) == feedbackHeaderSize || overflowed <= 1 && sealed <= 1 && healedIDs >= 0 && healedIDs%32 == 0
}

// mayNameLocation is false where the bytes in the place of a header's location
// cannot be one, since a location is a hash. That covers the two ways in which
// honest payloads begin: with JSON, or with a location at another offset.
func (s *Server) mayNameLocation(payload []byte) bool {
	place := payload[locationStart:locationEnd]
	if !slices.ContainsFunc(place[1:], func(b byte) bool { return b < ' ' || b > '~' }) ||
		slices.ContainsFunc(jsonOpenings, func(opening []byte) bool { return bytes.Contains(place, opening) }) {
		return false
	}
	for offset := range locationStart + 8 {
		if offset != locationStart && s.Holds != nil && s.Holds(wire.Hash(payload[offset:])) {
			return false
		}
	}
	return true
}
