package web

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	h2 "golang.org/x/net/http2"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

var errStreamClosed = errors.New("the stream was closed")

// http2Stream is one request on an HTTP/2 connection. The connection's state lock guards it.
type http2Stream struct {
	conn     *http2Conn
	exchange *exchange
	id       uint32
	changed  sync.Cond

	body    bytes.Buffer
	trailer message.Header
	// length is -1 if the client declared none.
	length, received int64
	inflow
	sendWindow int64
	// The client's side has ended, and ours is answered. Once closed, the stream is no longer the connection's.
	ended, answered, closed bool
}

// arrived reports whether the body keeps to its declared length.
func (s *http2Stream) arrived(n int, ends bool) bool {
	if s.received += int64(n); s.length >= 0 && (s.received > s.length || ends && s.received < s.length) {
		return false
	}
	s.ended = ends
	s.changed.Broadcast()
	return true
}

func (s *http2Stream) readBody(p []byte) (n int, err error) {
	h := s.conn
	h.state.Lock()
	for s.body.Len() == 0 && !s.ended && !s.closed {
		s.changed.Wait()
	}
	if s.closed {
		h.state.Unlock()
		return 0, errStreamClosed
	}
	if n, _ = s.body.Read(p); s.body.Len() == 0 {
		s.body = bytes.Buffer{}
	}
	shared, own := h.release(n), 0
	if !s.ended {
		own = s.credit(n)
	} else if s.body.Len() == 0 {
		s.exchange.request.Trailer = s.trailer
		err = io.EOF
	}
	h.state.Unlock()
	return n, cmp.Or(h.writeCredit(shared, s.id, own), err)
}

func (s *http2Stream) send(p part) error {
	h := s.conn
	for {
		// A head does not wait for the window.
		if p.status == 0 && len(p.data) > 0 {
			s.awaitWindow()
		}
		var open bool
		err := h.write(func(out *bufio.Writer) {
			var n int
			if n, open = s.take(len(p.data), p.last); !open {
				return
			}
			data, last := p.data[:n], p.last && n == len(p.data)
			headOnly := p.status != 0 && len(p.data) == 0 && p.trailer == nil
			if p.status != 0 {
				h.writeFields(out, s.id, p.status, p.header, last && headOnly)
			}
			if writeData(out, s.id, data, last && !headOnly && p.trailer == nil); last && p.trailer != nil {
				h.writeFields(out, s.id, 0, p.trailer, true)
			}
			p.status, p.data = 0, p.data[n:]
		})
		if err == nil && !open {
			err = errStreamClosed
		}
		if err != nil || len(p.data) == 0 {
			return err
		}
	}
}

// reset implements [stream].
func (s *http2Stream) reset() {
	if tell, credit := s.detach(); tell || credit > 0 {
		go s.announceEnd(h2.ErrCodeInternal, tell, credit)
	}
}

func (s *http2Stream) close(code h2.ErrCode) {
	tell, credit := s.detach()
	s.announceEnd(code, tell, credit)
}

func (s *http2Stream) announceEnd(code h2.ErrCode, tell bool, credit int) {
	// If these fail, so does the reader.
	if _ = s.conn.writeCredit(credit, 0, 0); tell {
		_ = s.conn.writeReset(s.id, code)
	}
}

// detach closes the stream. It reports whether the client thinks it open, and the credit that its unread body frees.
func (s *http2Stream) detach() (tell bool, credit int) {
	h := s.conn
	h.state.Lock()
	defer h.state.Unlock()
	if s.closed {
		return false, 0
	}
	delete(h.streams, s.id)
	s.closed, credit, s.body = true, h.release(s.body.Len()), bytes.Buffer{}
	s.changed.Broadcast()
	return !s.ended || !s.answered, credit
}

// cancelStream ends a stream without telling the client.
func (h *http2Conn) cancelStream(id uint32) (wasOpen bool, _ error) {
	h.state.Lock()
	s, unopened := h.streams[id], id > h.newest
	if s != nil {
		s.exchange.shared.Store(true)
	}
	h.state.Unlock()
	if unopened {
		return false, errProtocol
	} else if s == nil {
		return false, nil
	}
	_, credit := s.detach()
	s.exchange.cancel()
	return true, h.writeCredit(credit, 0, 0)
}

func (h *http2Conn) closeStreams() {
	h.state.Lock()
	streams := slices.Collect(maps.Values(h.streams))
	h.state.Unlock()
	for _, s := range streams {
		s.detach()
	}
}
