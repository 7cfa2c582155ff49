package front

import "encoding/binary"

// From RFC 9113.
const (
	http2PrefaceSize = 24
	http2HeaderSize  = 9
	typeOffset       = 3
	flagsOffset      = 4

	frameData         = 0x0
	frameHeaders      = 0x1
	frameResetStream  = 0x3
	frameGoAway       = 0x7
	frameContinuation = 0x9

	flagEndHeaders = 0x4

	codeNoError       = 0x0
	codeInternal      = 0x2
	codeStreamClosed  = 0x5
	codeRefusedStream = 0x7
	codeCancel        = 0x8
)

// frameWatch learns from an HTTP/2 connection's frames what net/http does not
// tell: that headers are incomplete, and that this client broke the protocol.
type frameWatch struct {
	// These three belong to the reader.
	prefaceLeft   int
	in            frameScanner
	inHeaderBlock bool

	out frameScanner
}

func newFrameWatch() *frameWatch {
	return &frameWatch{prefaceLeft: http2PrefaceSize, in: http2Frames(), out: http2Frames()}
}

// received reports whether data completed anything, and whether it leaves the
// client owing the rest of a header block or control frame.
func (w *frameWatch) received(data []byte) (progressed, incomplete bool) {
	n := min(len(data), w.prefaceLeft)
	w.prefaceLeft -= n
	w.in.feed(data[n:], func(start []byte) {
		if kind := start[typeOffset]; kind == frameHeaders || kind == frameContinuation {
			w.inHeaderBlock = start[flagsOffset]&flagEndHeaders == 0
		}
		progressed = progressed || !w.inHeaderBlock
	})
	// A slow DATA frame is the body timeout's business.
	inData := w.in.got > typeOffset && w.in.start[typeOffset] == frameData
	return progressed, w.prefaceLeft > 0 || w.inHeaderBlock || w.in.midFrame() && !inData
}

// sent counts the streams that we reset for the client's fault, and reports
// whether we ended the whole connection for it.
func (w *frameWatch) sent(data []byte) (streamErrors int, fatal bool) {
	w.out.feed(data, func(start []byte) {
		switch payload := start[http2HeaderSize:]; start[typeOffset] {
		case frameResetStream:
			if clientsFault(payload) {
				streamErrors++
			}
		case frameGoAway:
			fatal = fatal || clientsFault(payload[4:])
		}
	})
	return streamErrors, fatal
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
