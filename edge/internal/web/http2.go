package web

import (
	"encoding/binary"
	"time"
)

// From RFC 9113.
const (
	http2PrefaceSize = 24
	http2HeaderSize  = 9
	typeOffset       = 3
	flagsOffset      = 4
	streamOffset     = 5

	frameData         = 0x0
	frameHeaders      = 0x1
	frameResetStream  = 0x3
	frameGoAway       = 0x7
	frameWindowUpdate = 0x8
	frameContinuation = 0x9

	flagEndStream  = 0x1
	flagEndHeaders = 0x4

	codeNoError       = 0x0
	codeInternal      = 0x2
	codeStreamClosed  = 0x5
	codeRefusedStream = 0x7
	codeCancel        = 0x8
)

// This many pings, settings or empty frames cost us as much as a cancelled stream.
const controlFramesPerReset = 10

// frameWatch learns from an HTTP/2 connection's frames what net/http does not
// tell: that headers are incomplete, that a response is stuck, and that this
// client floods us or broke the protocol.
type frameWatch struct {
	stream *stream
	out    frameScanner

	// The rest belongs to the reader.
	in            frameScanner
	prefaceLeft   int
	inHeaderBlock bool
	newestStream  uint32
	controlFrames int
}

func newFrameWatch(s *stream) *frameWatch {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.conn.openStreams = map[uint32]struct{}{}
	return &frameWatch{stream: s, prefaceLeft: http2PrefaceSize, in: http2Frames(), out: http2Frames()}
}

func (w *frameWatch) received(data []byte) {
	c, n := w.stream.conn, min(len(data), w.prefaceLeft)
	w.prefaceLeft -= n
	progressed, resets := false, 0
	w.in.feed(data[n:], func(start []byte) {
		switch kind, empty := start[typeOffset], len(start) == http2HeaderSize; {
		case kind == frameHeaders, kind == frameContinuation && !empty:
			w.inHeaderBlock = start[flagsOffset]&flagEndHeaders == 0
			if id := streamOf(start); id > w.newestStream {
				w.newestStream = id
				c.setStreamOpen(id, true)
			}
		case kind == frameResetStream:
			c.setStreamOpen(streamOf(start), false)
			resets++
		case kind == frameWindowUpdate, kind == frameData && (!empty || start[flagsOffset]&flagEndStream != 0):
		default:
			w.inHeaderBlock = w.inHeaderBlock && (kind != frameContinuation || start[flagsOffset]&flagEndHeaders == 0)
			if w.controlFrames++; w.controlFrames%controlFramesPerReset == 0 {
				resets++
			}
		}
		progressed = progressed || !w.inHeaderBlock
	})
	// A slow DATA frame is the body timeout's business.
	inData := w.in.got > typeOffset && w.in.start[typeOffset] == frameData
	c.updateWait(&c.headSince, progressed, w.prefaceLeft > 0 || w.inHeaderBlock || w.in.midFrame() && !inData)
	if resets > 0 {
		c.countResets(time.Now(), resets)
	}
}

func (w *frameWatch) sent(data []byte) {
	c := w.stream.conn
	w.out.feed(data, func(start []byte) {
		switch payload := start[http2HeaderSize:]; start[typeOffset] {
		case frameData, frameHeaders:
			if start[flagsOffset]&flagEndStream != 0 {
				c.setStreamOpen(streamOf(start), false)
			}
		case frameResetStream:
			c.setStreamOpen(streamOf(start), false)
			if fault := clientsFault(payload); binary.BigEndian.Uint32(payload) == codeRefusedStream || fault && c.atStreamLimit() {
				c.countResets(time.Now(), 1)
			} else if fault {
				c.protocolError(time.Now())
			}
		case frameGoAway:
			if clientsFault(payload[4:]) {
				w.stream.scoreMalformed()
			}
		}
	})
}

func streamOf(frame []byte) uint32 { return binary.BigEndian.Uint32(frame[streamOffset:]) &^ (1 << 31) }

func (c *conn) setStreamOpen(id uint32, open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if open {
		c.openStreams[id] = struct{}{}
	} else {
		delete(c.openStreams, id)
		c.unsentSince = time.Time{}
	}
}

// atStreamLimit goes by frames, since handlers start too late to keep up with a flood.
func (c *conn) atStreamLimit() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.openStreams) >= c.server.Limits.Host().Streams
}

func clientsFault(code []byte) bool {
	switch binary.BigEndian.Uint32(code) {
	case codeNoError, codeInternal, codeCancel:
		return false
	case codeStreamClosed, codeRefusedStream:
		// Frames that cross on the wire cause these.
		return false
	}
	return true
}
