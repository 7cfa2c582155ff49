// Package message holds the payloads of the calls that read, write, heal and
// cache posts and feedback. Decoding checks form and size, and verifies nothing;
// byte fields share the payload's memory. An answer with no parser here is plain JSON.
package message

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// MaxBundles is the most bundles in a GetAnswer's cache or an upload.
const MaxBundles = 32

// Get asks for a location's posts or feedback.
type Get struct {
	Location bucket.Location `json:"bucket_location"`
	Visited  peer.List       `json:"peers_visited"`
	Held     wire.IDs        `json:"already_retrieved_peer_ids"` // originators not to send
}

// Bytes returns the payload.
func (m Get) Bytes() []byte { return wire.JSON(m) }

// ParseGet decodes the payload.
func ParseGet(b []byte) (Get, error) {
	if m, ok := parseCompactGet(b); ok {
		return m, nil
	}
	return wire.ParseJSON[Get](b)
}

func parseCompactGet(b []byte) (m Get, ok bool) {
	c, l := wire.NewCompact(b), &m.Location
	c.Require(len(b) <= wire.MaxJSON && l.Type.UnmarshalText(c.Text(`{"bucket_location":{"bucket_type":`)) == nil)
	c.Hex(`,"base_id":`, l.Base[:])
	l.Span = bucket.Span(c.Int(`,"duration":`))
	l.Start = wire.Millis(c.Int(`,"bucket_time_millis":`))
	c.Hex(`,"location_id":`, l.ID[:])
	c.List(`},"peers_visited":`, peer.MaxListed, func() { m.Visited = append(m.Visited, peer.ReadJSON(&c)) })
	c.List(`,"already_retrieved_peer_ids":`, wire.MaxList, func() {
		var id wire.Hash
		c.Hex("", id[:])
		m.Held = append(m.Held, id)
	})
	c.Expect("}")
	return m, c.Done()
}

// GetAnswer carries encoded bundles, of posts or of feedback.
type GetAnswer struct {
	Nearer peer.List
	Token  *CacheToken
	Cached [][]byte
	Own    []byte // nil unless the server is responsible
}

// Bytes returns the payload.
func (m GetAnswer) Bytes() []byte { return append(m.Head(), m.Own...) }

// Head returns the payload up to Own, which ends it.
func (m GetAnswer) Head() []byte {
	var grant []byte
	if m.Token != nil {
		grant = wire.Prefixed(m.Token)
	}
	const lengthSize = 8
	b := wire.AppendList(make([]byte, lengthSize, 16+len(m.Nearer)*peer.JSONSize), "", m.Nearer, peer.AppendJSON)
	binary.BigEndian.PutUint64(b, uint64(len(b)-lengthSize))
	b = append(append(b, wire.Bool(m.Token != nil)...), grant...)
	return append(appendBundles(b, m.Cached), wire.Bool(m.Own != nil)...)
}

// ParseGetAnswer decodes the payload.
func ParseGetAnswer(b []byte) (m GetAnswer, err error) {
	r := wire.NewReader(b)
	r.Prefixed(&m.Nearer)
	if r.Bool() {
		m.Token = new(CacheToken)
		r.Prefixed(m.Token)
	}
	m.Cached = readBundles(r)
	if r.Bool() {
		m.Own = r.Rest()
	}
	return m, r.End()
}

// CachePosts uploads post bundles to a token's issuer. The answer is Accepted.
type CachePosts struct {
	Token   CacheToken
	Bundles [][]byte
}

// Bytes returns the payload.
func (m CachePosts) Bytes() []byte { return appendBundles(wire.Prefixed(m.Token), m.Bundles) }

// ParseCachePosts decodes the payload.
func ParseCachePosts(b []byte) (m CachePosts, err error) {
	r := wire.NewReader(b)
	r.Prefixed(&m.Token)
	m.Bundles = readBundles(r)
	return m, r.End()
}

// CacheFeedback uploads a feedback bundle to a token's issuer. The answer is Accepted.
type CacheFeedback struct {
	Token  CacheToken
	Bundle []byte
}

// Bytes returns the payload.
func (m CacheFeedback) Bytes() []byte { return append(wire.Prefixed(m.Token), m.Bundle...) }

// ParseCacheFeedback decodes the payload.
func ParseCacheFeedback(b []byte) (m CacheFeedback, err error) {
	r := wire.NewReader(b)
	r.Prefixed(&m.Token)
	m.Bundle = r.Rest()
	return m, r.End()
}

// Accepted says whether an upload or a heal changed anything.
type Accepted struct {
	Accepted bool `json:"accepted"`
}

// Bytes returns the payload.
func (m Accepted) Bytes() []byte { return wire.JSON(m) }

func appendBundles(b []byte, bundles [][]byte) []byte {
	size := 3 // their count, and a flag that may follow
	for _, bundle := range bundles {
		size += 4 + len(bundle)
	}
	b = binary.BigEndian.AppendUint16(slices.Grow(b, size), uint16(len(bundles)))
	for _, bundle := range bundles {
		b = append(binary.BigEndian.AppendUint32(b, uint32(len(bundle))), bundle...)
	}
	return b
}

func readBundles(r *wire.Reader) (bundles [][]byte) {
	count := r.Uint(2)
	if count > MaxBundles {
		r.Fail(fmt.Errorf("%d bundles, and the limit is %d", count, MaxBundles))
		return nil
	}
	for range count {
		bundles = append(bundles, r.Take(r.Uint(4)))
	}
	return bundles
}
