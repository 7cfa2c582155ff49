package web

import (
	"bufio"
	"encoding/binary"

	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

// write sends frames together. One wait stands for all who are queued behind a client that does not read.
func (h *http2Conn) write(frames func(*bufio.Writer)) error {
	return h.socket.sendThen(func(out *bufio.Writer) {
		frames(out)
		h.updateWait(&h.blockedSince, true, true)
	}, func() { h.updateWait(&h.blockedSince, true, false) })
}

// writeFrame leaves errors in out.
func writeFrame(out *bufio.Writer, kind h2.FrameType, flags h2.Flags, stream uint32, payload []byte) {
	header := append(binary.BigEndian.AppendUint32(out.AvailableBuffer(), uint32(len(payload))<<8|uint32(kind)), byte(flags))
	_, _ = out.Write(binary.BigEndian.AppendUint32(header, stream))
	_, _ = out.Write(payload)
}

func numbers(values ...uint32) (payload []byte) {
	for _, value := range values {
		payload = binary.BigEndian.AppendUint32(payload, value)
	}
	return payload
}

func flagIf(set bool, flag h2.Flags) h2.Flags {
	if set {
		return flag
	}
	return 0
}

func (h *http2Conn) writeFields(out *bufio.Writer, stream uint32, status int, header message.Header, last bool) {
	h.encoded.Reset()
	eachField(status, header, func(name, value string) { _ = h.encoder.WriteField(hpack.HeaderField{Name: name, Value: value}) }) // A buffer cannot fail.
	for kind, flags := h2.FrameHeaders, flagIf(last, h2.FlagHeadersEndStream); ; kind, flags = h2.FrameContinuation, 0 {
		piece := h.encoded.Next(largestFrame)
		if writeFrame(out, kind, flags|flagIf(h.encoded.Len() == 0, h2.FlagHeadersEndHeaders), stream, piece); h.encoded.Len() == 0 {
			return
		}
	}
}

func writeData(out *bufio.Writer, stream uint32, data []byte, last bool) {
	for ; len(data) > largestFrame; data = data[largestFrame:] {
		writeFrame(out, h2.FrameData, 0, stream, data[:largestFrame])
	}
	if len(data) > 0 || last {
		writeFrame(out, h2.FrameData, flagIf(last, h2.FlagDataEndStream), stream, data)
	}
}

func (h *http2Conn) writeReset(stream uint32, code h2.ErrCode) error {
	return h.write(func(out *bufio.Writer) { writeFrame(out, h2.FrameRSTStream, 0, stream, numbers(uint32(code))) })
}

// writeCredit widens the client's windows, for the connection and for one stream.
func (h *http2Conn) writeCredit(shared int, stream uint32, own int) error {
	if shared+own == 0 {
		return nil
	}
	return h.write(func(out *bufio.Writer) {
		if shared > 0 {
			writeFrame(out, h2.FrameWindowUpdate, 0, 0, numbers(uint32(shared)))
		}
		if own > 0 {
			writeFrame(out, h2.FrameWindowUpdate, 0, stream, numbers(uint32(own)))
		}
	})
}

func (h *http2Conn) writeGoAway(out *bufio.Writer, code h2.ErrCode) {
	h.state.Lock()
	defer h.state.Unlock()
	h.lastServed = min(h.lastServed, h.newest)
	writeFrame(out, h2.FrameGoAway, 0, 0, numbers(h.lastServed, uint32(code)))
}
