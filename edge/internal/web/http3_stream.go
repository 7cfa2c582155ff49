package web

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/quic-go/qpack"
	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/quic-go/quic-go/quicvarint"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

var errMessage = &message.Error{Status: http.StatusBadRequest, Cause: "the stream's frames are no request"}

// http3Stream is one request on an HTTP/3 connection.
type http3Stream struct {
	conn     *http3Conn
	quic     *quic.Stream
	in       frameReader
	exchange *exchange
	received int64
	ignored  int
}

func (s *http3Stream) serve(wanted bool) {
	growStack()
	h := s.conn
	if !wanted {
		s.abort(http3.ErrCodeRequestRejected)
		h.countReset(time.Now())
		return
	}
	err := s.readHead()
	_, faulty := errors.AsType[*message.Error](err)
	switch h.endHead(s.quic.StreamID(), err == nil || faulty); {
	case err == nil:
		s.answer()
	case errors.Is(err, message.ErrLongHead):
		_ = s.send(part{status: message.ErrLongHead.Status}) // A courtesy.
		s.end()
		h.refusedLongHead(time.Now())
	case faulty:
		s.abort(http3.ErrCodeMessageError)
		h.protocolError(time.Now())
	case h.quic.Context().Err() == nil:
		s.abort(http3.ErrCodeRequestIncomplete)
		h.countReset(time.Now())
	}
}

func (s *http3Stream) readHead() error {
	kind, err := s.nextFrame()
	if err != nil {
		return err
	} else if kind != headersFrame {
		return s.unexpectedFrame()
	}
	fields, err := s.readFields()
	if err != nil {
		return err
	}
	s.exchange = newExchange()
	r := &s.exchange.request
	err = r.ReadFields(3, fields)
	// HTTP/3 need not say that there is no body, and only a request without one can be retried upstream.
	if r.ContentLength < 0 && (s.in.ended || r.Method == http.MethodGet || r.Method == http.MethodHead) {
		r.ContentLength = 0
	}
	return err
}

func (s *http3Stream) answer() {
	s.conn.begin(s.exchange, s)
	stop := context.AfterFunc(s.quic.Context(), s.exchange.cancel)
	if s.exchange.serve(); !stop() {
		s.exchange.shared.Store(true)
	}
	// A stream that we reset is the upstream's failure.
	if reset, ok := errors.AsType[*quic.StreamError](context.Cause(s.quic.Context())); ok && reset.Remote {
		s.conn.countReset(time.Now())
	}
	s.exchange.finish()
	s.exchange.recycle()
	s.end()
}

// nextFrame passes over empty DATA frames and those of unknown types.
func (s *http3Stream) nextFrame() (uint64, error) {
	for {
		kind, err := s.in.next()
		if err != nil || kind <= lastCoreFrame && (kind != dataFrame || s.in.left > 0) {
			return kind, err
		}
		if s.ignored++; s.ignored%controlFramesPerReset == 0 {
			s.conn.countReset(time.Now())
		}
	}
}

func (s *http3Stream) unexpectedFrame() error {
	s.conn.fail(http3.ErrCodeFrameUnexpected)
	return net.ErrClosed
}

func (s *http3Stream) readFields() (fields []message.Field, _ error) {
	room := s.conn.server.Limits.Host().HeaderBytes
	if s.in.left > int64(room) {
		return nil, message.ErrLongHead
	}
	block, err := io.ReadAll(&s.in)
	if err != nil {
		return nil, err
	}
	for next := qpack.NewDecoder().Decode(block); ; {
		f, err := next()
		switch room -= len(f.Name) + len(f.Value) + fieldOverhead; {
		case errors.Is(err, io.EOF):
			return fields, nil
		case err != nil:
			s.conn.fail(http3.ErrCodeQPACKDecompressionFailed)
			return nil, net.ErrClosed
		case room < 0:
			return nil, message.ErrLongHead
		}
		fields = append(fields, message.Field{Name: f.Name, Value: f.Value})
	}
}

func (s *http3Stream) readBody(p []byte) (n int, err error) {
	if s.in.left == 0 {
		err = s.nextData()
	}
	if err == nil {
		n, err = s.in.Read(p)
	}
	length := s.exchange.request.ContentLength
	if s.received += int64(n); length >= 0 && (s.received+s.in.left > length || errors.Is(err, io.EOF) && s.received < length) {
		n, err = 0, errMessage
	}
	if _, faulty := errors.AsType[*message.Error](err); faulty {
		s.abort(http3.ErrCodeMessageError)
		s.conn.protocolError(time.Now())
	}
	return n, err
}

// nextData returns io.EOF at the body's end, which trailers are too.
func (s *http3Stream) nextData() error {
	kind, err := s.nextFrame()
	if err != nil || kind == dataFrame {
		return err
	} else if kind != headersFrame {
		return s.unexpectedFrame()
	}
	fields, err := s.readFields()
	return cmp.Or(err, s.exchange.request.Trailer.AddBlock(fields), io.EOF)
}

func (s *http3Stream) send(p part) error {
	var frames []byte
	if p.status != 0 {
		frames = appendFields(frames, p.status, p.header)
	}
	if len(p.data) > 0 {
		frames = quicvarint.Append(append(frames, dataFrame), uint64(len(p.data)))
	}
	pieces := net.Buffers{frames, p.data, nil}
	if len(p.data) <= heldBack {
		pieces[0], pieces[1] = append(frames, p.data...), nil
	}
	if p.trailer != nil {
		pieces[2] = appendFields(nil, 0, p.trailer)
	}
	_, err := pieces.WriteTo(s.quic)
	return err
}

func appendFields(to []byte, status int, header message.Header) []byte {
	var block bytes.Buffer
	encoder := qpack.NewEncoder(&block)
	eachField(status, header, func(name, value string) { _ = encoder.WriteField(qpack.HeaderField{Name: name, Value: value}) }) // A buffer cannot fail.
	return appendFrame(to, headersFrame, block.Bytes())
}

// end completes the response, and lets a client that is still sending stop.
func (s *http3Stream) end() {
	s.quic.CancelRead(quic.StreamErrorCode(http3.ErrCodeNoError))
	s.quic.Close()
}

func (s *http3Stream) reset() { s.abort(http3.ErrCodeInternalError) }

func (s *http3Stream) abort(code http3.ErrCode) {
	s.quic.CancelRead(quic.StreamErrorCode(code))
	s.quic.CancelWrite(quic.StreamErrorCode(code))
}
