package server

import (
	"bytes"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/identity"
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

// resemblesStatement reports whether payload has the layout of something that
// the server would vouch for by signing its hash. A version 1 response signs
// exactly that hash, so such a payload must never get one, not even an error.
func resemblesStatement(payload []byte, signer *identity.Identity) bool {
	// Tokens and Peer records open with the signer's id; a record has its key next.
	if bytes.HasPrefix(payload, signer.ID[:]) || len(payload) > 32 && bytes.HasPrefix(payload[32:], signer.Key[:]) {
		return true
	}
	if len(payload) < emptyBundleHeaderSize {
		return false
	}
	// A location is a hash. Where honest JSON lies instead, after a frame byte
	// and a length at most, the payload can speak for no real one.
	if !slices.ContainsFunc(payload[locationStart+1:locationEnd], func(b byte) bool { return b < ' ' || b > '~' }) {
		return false
	}
	overflowed, sealed, posts := payload[locationEnd], payload[locationEnd+1], int(payload[locationEnd+2])
	healedIDs := len(payload) - emptyBundleHeaderSize - posts*bytesPerPost
	return len(payload) == feedbackHeaderSize || overflowed <= 1 && sealed <= 1 && healedIDs >= 0 && healedIDs%32 == 0
}
