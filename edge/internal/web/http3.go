package web

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/quic-go/quic-go/quicvarint"

	"github.com/hv-edge/hv-edge/edge/internal/listener"
)

// From RFC 9114 and 9204.
const (
	controlStream, pushStream, encoderStream, decoderStream = 0, 1, 2, 3

	dataFrame, headersFrame, settingsFrame, goAwayFrame = 0, 1, 4, 7
	// The types up to this one belong to HTTP/3 or were HTTP/2's. Later ones are ignored.
	lastCoreFrame = 9

	maxFieldSectionSize = 6
	lastRequestStream   = 1<<62 - 4
)

// http3Conn runs HTTP/3 on a QUIC connection.
type http3Conn struct {
	*conn
	quic    *quic.Conn
	control *quic.SendStream
	// hasControl is set once the client has opened its control stream.
	hasControl atomic.Bool
	// abandoned keeps many streams that stall together from being many offences.
	abandoned sync.Once

	// The rest is under the conn's lock. heads has when each stream opened whose head is still to come.
	heads map[quic.StreamID]time.Time
	// next is the first stream that has not been served. None is once goneAway is set.
	next     quic.StreamID
	goneAway bool
}

// serveHTTP3 returns why the connection ended.
func (c *conn) serveHTTP3(qc *quic.Conn) (err error) {
	h, host := &http3Conn{conn: c, quic: qc, heads: map[quic.StreamID]time.Time{}}, c.server.Limits.Host()
	if h.control, err = qc.OpenUniStream(); err != nil {
		return err
	}
	settings := quicvarint.Append([]byte{maxFieldSectionSize}, uint64(host.HeaderBytes))
	if err := h.writeControl(appendFrame([]byte{controlStream}, settingsFrame, settings)); err != nil {
		return err
	}
	c.multiplexed.Store(new(multiplexer(h)))
	go h.acceptControlStreams()
	// QUIC lets a client replace a cancelled stream at once, while its handler may still be running.
	for handlers := make(chan struct{}, host.Streams); ; {
		select {
		case handlers <- struct{}{}:
		case <-qc.Context().Done():
			return context.Cause(qc.Context())
		}
		str, err := qc.AcceptStream(context.Background())
		if err != nil {
			return err
		}
		s := &http3Stream{conn: h, quic: str, in: frameReader{from: str}}
		wanted := h.awaitHead(str.StreamID())
		go func() {
			s.serve(wanted)
			<-handlers
		}()
	}
}

func appendFrame(to []byte, kind uint64, payload []byte) []byte {
	return append(quicvarint.Append(quicvarint.Append(to, kind), uint64(len(payload))), payload...)
}

func (h *http3Conn) writeControl(frames []byte) error {
	_ = h.control.SetWriteDeadline(time.Now().Add(time.Second)) // It cannot fail.
	_, err := h.control.Write(frames)
	return err
}

// awaitHead reports whether the stream is to be served.
func (h *http3Conn) awaitHead(id quic.StreamID) bool {
	const step = 4
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.goneAway {
		return false
	}
	h.next, h.heads[id] = id+step, time.Now()
	if h.headSince.IsZero() {
		h.headSince = h.heads[id]
	}
	return true
}

// endHead ends the wait for a stream's head, which a client that gives up late in it may have meant to prolong.
func (h *http3Conn) endHead(id quic.StreamID, arrived bool) {
	h.mu.Lock()
	waited := time.Since(h.heads[id])
	h.mu.Unlock()
	if !arrived && waited >= max(listener.StallAfter, h.Slot.Limits().HeaderTimeout/2) {
		h.abandoned.Do(func() { h.JudgeAbandonment(time.Now()) })
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.heads, id)
	h.headSince = time.Time{}
	for _, opened := range h.heads {
		if h.headSince.IsZero() || opened.Before(h.headSince) {
			h.headSince = opened
		}
	}
}

// goAway implements [multiplexer].
func (h *http3Conn) goAway(final bool) {
	h.mu.Lock()
	next, told := h.next, h.goneAway
	if h.goneAway = told || final; !final {
		next = lastRequestStream
	}
	h.mu.Unlock()
	if !told {
		_ = h.writeControl(appendFrame(nil, goAwayFrame, quicvarint.Append(nil, uint64(next)))) // A courtesy.
	}
}

func (h *http3Conn) fail(code http3.ErrCode) {
	_ = h.quic.CloseWithError(quic.ApplicationErrorCode(code), "") // It returns nothing of use.
}

func (h *http3Conn) acceptControlStreams() {
	for {
		str, err := h.quic.AcceptUniStream(context.Background())
		if err != nil {
			return
		}
		// Closed streams are replaced, so their number is limited only by our counting.
		h.countReset(time.Now())
		go func() {
			switch kind, err := quicvarint.Read(quicvarint.NewReader(str)); {
			case err != nil:
			case kind == controlStream && !h.hasControl.Swap(true):
				h.fail(h.readControl(&frameReader{from: str}))
			case kind == controlStream, kind == pushStream:
				h.fail(http3.ErrCodeStreamCreationError)
			// We keep no table of fields, so these have nothing to tell us. They must stay open.
			case kind == encoderStream, kind == decoderStream:
			default:
				str.CancelRead(quic.StreamErrorCode(http3.ErrCodeStreamCreationError))
			}
		}()
	}
}

// readControl returns why the connection must close. No setting of a client's changes what we do.
func (h *http3Conn) readControl(in *frameReader) http3.ErrCode {
	for count := 1; ; count++ {
		switch kind, err := in.next(); {
		case err != nil:
			return http3.ErrCodeClosedCriticalStream
		case count == 1 && kind != settingsFrame:
			return http3.ErrCodeMissingSettings
		case count > 1 && kind == settingsFrame, kind == dataFrame, kind == headersFrame:
			return http3.ErrCodeFrameUnexpected
		case count%controlFramesPerReset == 0:
			h.countReset(time.Now())
		}
	}
}

// frameReader reads the frames of one QUIC stream.
type frameReader struct {
	from io.Reader
	// left is the unread part of the present frame.
	left  int64
	ended bool
	one   [1]byte
}

// next passes over the rest of a frame, and returns the next one's type. io.EOF means an orderly end.
func (f *frameReader) next() (kind uint64, err error) {
	if f.left > 0 {
		if _, err := io.Copy(io.Discard, f); err != nil {
			return 0, err
		}
	}
	if kind, err = quicvarint.Read(f); err != nil {
		return 0, err
	}
	size, err := quicvarint.Read(f)
	if f.left = int64(size); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return kind, err
}

// ReadByte reads between frames.
func (f *frameReader) ReadByte() (byte, error) {
	_, err := io.ReadFull(f.from, f.one[:])
	return f.one[0], err
}

// Read reads the present frame's payload.
func (f *frameReader) Read(p []byte) (int, error) {
	if f.left == 0 {
		return 0, io.EOF
	}
	n, err := f.from.Read(p[:min(int64(len(p)), f.left)])
	if f.left, f.ended = f.left-int64(n), errors.Is(err, io.EOF); f.ended && f.left > 0 {
		return n, io.ErrUnexpectedEOF
	} else if f.ended {
		return n, nil
	}
	return n, err
}
