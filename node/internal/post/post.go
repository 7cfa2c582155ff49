// Package post encodes and verifies posts, feedback, and the signed bundles in
// which servers send them. A post is signed by its author, and encrypted so that
// the id of any timeline it is in opens it.
package post

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	// MaxLength is the longest body, in bytes of HTML.
	MaxLength = 8 << 20
	// MaxLinks is how many timelines one post can be written into.
	MaxLinks = maxPasswords - 1

	maxHeader = 32 << 10 // both encrypted and plain
)

// Header is what a post says of itself.
type Header struct {
	Key        wire.Hash   `json:"verification_key_bytes"`
	Commitment wire.Hash   `json:"pq_commitment_bytes"`
	Time       wire.Millis `json:"time_millis"`
	Length     int         `json:"post_length"`
	Links      wire.IDs    `json:"linked_base_ids"` // may repeat
}

// Author returns the author's client id.
func (h *Header) Author() wire.Hash { return wire.Sum(h.Key[:], h.Commitment[:]) }

// signedHeader adds how the post is signed. Only "direct" is in use.
type signedHeader struct {
	Header
	Mechanism struct {
		Direct     *struct{}       `json:"direct"`
		Ephemeral  json.RawMessage `json:"ephemeral"`
		Delegation json.RawMessage `json:"delegation"`
	} `json:"signature_mechanism"`
}

// Sealed is a post whose lengths, hashes and id agree. Its author is unknown
// until it is opened.
type Sealed struct {
	ID wire.Hash

	encoded      []byte
	signature    wire.Signature
	signed       wire.Hash
	header, body []byte
}

// Parse decodes a whole post, whose memory the result shares.
func Parse(encoded []byte) (*Sealed, error) { return parse(encoded, true) }

// ParseHead decodes a post without its body, as claims carry it.
func ParseHead(encoded []byte) (*Sealed, error) { return parse(encoded, false) }

func parse(encoded []byte, whole bool) (*Sealed, error) {
	s := &Sealed{encoded: encoded}
	var headerHash, bodyHash wire.Hash
	r := wire.NewReader(encoded)
	r.Fill(s.ID[:])
	r.Fill(s.signature[:])
	r.Version()
	r.Fill(headerHash[:])
	r.Fill(bodyHash[:])
	headerSize, bodySize := r.Uint(4), r.Uint(4)
	s.header = r.Take(headerSize)
	if whole {
		s.body = r.Take(bodySize)
	}
	switch err := r.End(); {
	case err != nil:
		return nil, fmt.Errorf("post: %w", err)
	case headerSize > maxHeader:
		return nil, fmt.Errorf("post's header is over the limit of %d bytes", maxHeader)
	case wire.Sum(s.header) != headerHash || whole && wire.Sum(s.body) != bodyHash:
		return nil, errors.New("post does not match its hashes")
	case wire.Sum(s.signature[:]) != s.ID:
		return nil, errors.New("post's id is not the hash of its signature")
	}
	s.signed = wire.Sum(headerHash[:], bodyHash[:])
	return s, nil
}

// Bytes returns what was parsed.
func (s *Sealed) Bytes() []byte { return s.encoded }

// Head returns the post without its body.
func (s *Sealed) Head() []byte { return slices.Clip(s.encoded[:len(s.encoded)-len(s.body)]) }

// Post is an opened post, known to be signed by its header's key.
type Post struct {
	*Sealed
	Header

	password wire.Hash
}

// Open decrypts the header, and verifies the signature.
func (s *Sealed) Open(password wire.Hash) (*Post, error) {
	text, err := unpack(s.header, password, maxHeader)
	if err != nil {
		return nil, fmt.Errorf("post's header: %w", err)
	}
	h, err := wire.ParseJSON[signedHeader](text)
	switch {
	case err != nil:
		return nil, fmt.Errorf("post's header: %w", err)
	case h.Mechanism.Direct == nil:
		return nil, errors.New("post is not signed directly")
	case h.Length < 0 || h.Length > MaxLength:
		return nil, fmt.Errorf("post declares %d bytes, and the limit is %d", h.Length, MaxLength)
	case !peer.Signed(h.Key, s.signed, s.signature):
		return nil, errors.New("post's signature is wrong")
	}
	return &Post{Sealed: s, Header: h.Header, password: password}, nil
}

// OpenIn opens the post, and checks that it belongs in a valid location and is
// dated no later than latest.
func (s *Sealed) OpenIn(l bucket.Location, latest wire.Millis) (*Post, error) {
	p, err := s.Open(l.Base)
	switch {
	case err != nil:
		return nil, err
	case !l.Holds(p.Time):
		return nil, errors.New("post is dated outside the bucket")
	case p.Time > latest:
		return nil, ErrFuture
	case !slices.Contains(p.Links, l.Base):
		return nil, errors.New("post does not link the bucket's timeline")
	case l.Type == bucket.User && p.Author() != l.Base:
		return nil, errors.New("post is by another author than the timeline's")
	}
	return p, nil
}

// ErrFuture means that a post is dated too late, as a wrong clock may cause.
var ErrFuture = errors.New("post is dated in the future")

// HTML decrypts the body, and checks that it is text of the declared length.
func (p *Post) HTML() (string, error) {
	body, err := unpack(p.body, p.password, p.Length)
	switch {
	case err != nil:
		return "", fmt.Errorf("post's body: %w", err)
	case len(body) != p.Length:
		return "", fmt.Errorf("post declares %d bytes and has %d", p.Length, len(body))
	case !utf8.Valid(body):
		return "", errors.New("post's body is not UTF-8")
	}
	return string(body), nil
}

func unpack(box []byte, password wire.Hash, limit int) ([]byte, error) {
	frame, err := decrypt(box, password[:])
	if err != nil {
		return nil, err
	}
	return wire.Expand(frame, limit)
}
