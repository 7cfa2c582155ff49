package web

import (
	"bufio"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

// headerBlock is a request's head, or its trailers, as it arrives.
type headerBlock struct {
	stream                uint32
	open, ends, malformed bool
	fields                []message.Field
	// bytes is what has arrived, and size what that has unpacked to.
	bytes, size int
}

func (h *http2Conn) addField(f hpack.HeaderField) {
	b := &h.block
	b.size += len(f.Name) + len(f.Value) + fieldOverhead
	b.fields = append(b.fields, message.Field{Name: f.Name, Value: f.Value})
	h.decoder.SetEmitEnabled(b.size <= h.server.Limits.Host().HeaderBytes)
}

// readBlock decodes even a block that is too long, up to twice the limit, to keep the decoder's table in step.
func (h *http2Conn) readBlock(fragment []byte, ended bool) error {
	b, limit := &h.block, h.server.Limits.Host().HeaderBytes
	if b.bytes += len(fragment); b.bytes > 2*limit {
		return h2.ConnectionError(h2.ErrCodeEnhanceYourCalm)
	}
	h.decoder.SetEmitEnabled(b.size <= limit)
	if _, err := h.decoder.Write(fragment); errors.Is(err, hpack.ErrStringLength) {
		b.bytes += limit
		return h2.ConnectionError(h2.ErrCodeEnhanceYourCalm)
	} else if err != nil || ended && h.decoder.Close() != nil {
		return h2.ConnectionError(h2.ErrCodeCompression)
	}
	if b.open = !ended; b.open {
		return nil
	}
	defer clear(b.fields)
	h.state.Lock()
	s, fresh := h.streams[b.stream], b.stream > h.newest
	h.newest = max(h.newest, b.stream)
	room := len(h.streams) < cap(h.handlers) && b.stream <= h.lastServed
	h.state.Unlock()
	switch {
	case s != nil:
		return s.receiveTrailers(b, limit)
	case b.stream%2 == 0, !fresh && (len(b.fields) == 0 || strings.HasPrefix(b.fields[0].Name, ":")):
		return errProtocol
	// These are trailers that crossed the stream's end.
	case !fresh:
		return h2.StreamError{StreamID: b.stream, Code: h2.ErrCodeStreamClosed}
	case !room:
		return h2.StreamError{StreamID: b.stream, Code: h2.ErrCodeRefusedStream}
	case b.size > limit:
		h.refusedLongHead(time.Now())
		return h.write(func(out *bufio.Writer) { h.writeFields(out, b.stream, message.ErrLongHead.Status, nil, true) })
	}
	return h.openStream(b)
}

func (h *http2Conn) openStream(b *headerBlock) error {
	x := newExchange()
	r := &x.request
	if r.ReadFields(2, b.fields) != nil || b.malformed || b.ends && r.ContentLength > 0 {
		return h2.StreamError{StreamID: b.stream, Code: h2.ErrCodeProtocol}
	}
	s := &http2Stream{conn: h, exchange: x, id: b.stream, changed: sync.Cond{L: &h.state}, inflow: inflow{left: receiveWindow}, length: r.ContentLength, ended: b.ends}
	if b.ends {
		r.ContentLength = 0
	}
	if !acquire(h.ctx, h.handlers) {
		return net.ErrClosed
	}
	h.begin(x, s)
	h.state.Lock()
	h.streams[s.id], s.sendWindow = s, h.streamWindow
	h.state.Unlock()
	go s.serve()
	return nil
}

func (s *http2Stream) serve() {
	growStack()
	s.exchange.serve()
	s.exchange.finish()
	// If the client is still sending, it can stop.
	s.close(h2.ErrCodeNo)
	s.exchange.recycle()
	<-s.conn.handlers
}

func (s *http2Stream) receiveTrailers(b *headerBlock, limit int) error {
	s.conn.state.Lock()
	defer s.conn.state.Unlock()
	if s.ended {
		return h2.StreamError{StreamID: s.id, Code: h2.ErrCodeStreamClosed}
	}
	if !b.ends || b.size > limit || s.trailer.AddBlock(b.fields) != nil || !s.arrived(0, true) {
		return h2.StreamError{StreamID: s.id, Code: h2.ErrCodeProtocol}
	}
	return nil
}
