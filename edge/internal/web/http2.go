package web

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"sync"
	"time"

	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

const (
	// What a client may send ahead of the upstream's reading.
	receiveWindow = 256 << 10
	// Credit goes back to the client in steps of this size.
	creditStep = receiveWindow / 8
	// These are the protocol's initial values.
	firstWindow, largestFrame, headerTableBytes = 1<<16 - 1, 16 << 10, 4 << 10
	// This many pings, settings or empty frames cost us as much as a cancelled stream.
	controlFramesPerReset = 10
	// A window update below this counts as one of those.
	smallIncrement = 1 << 10
)

// http2Conn reads an HTTP/2 connection's frames, and starts a handler for each request.
type http2Conn struct {
	*conn
	// handlers bounds those that run. A cancelled stream is replaced at once, while its handler may still be running.
	handlers chan struct{}

	// These belong to the reader.
	in            input
	framer        *h2.Framer
	decoder       *hpack.Decoder
	block         headerBlock
	settled       bool
	controlFrames int

	// These belong to whoever is sending.
	encoder *hpack.Encoder
	encoded bytes.Buffer

	// state guards the rest, and the streams' fields. The conn's lock may be taken under it.
	state   sync.Mutex
	streams map[uint32]*http2Stream
	// newest is the highest stream that the client has opened. After a GOAWAY, lastServed is the highest that we serve.
	newest, lastServed uint32
	// sendWindow is the connection's, and each stream begins with streamWindow.
	sendWindow, streamWindow int64
	inflow
	// buffered is what the streams hold of bodies. The guard's budget pays for charged of it.
	buffered, charged int
}

// serveHTTP2 closes the connection when it is done with it.
func (c *conn) serveHTTP2() {
	defer c.Close()
	host := c.server.Limits.Host()
	h := &http2Conn{
		conn: c, handlers: make(chan struct{}, host.Streams), streams: map[uint32]*http2Stream{}, lastServed: math.MaxInt32,
		sendWindow: firstWindow, streamWindow: firstWindow, inflow: inflow{left: 2 * receiveWindow},
	}
	h.in.conn = c
	h.framer, h.decoder, h.encoder = h2.NewFramer(nil, readerFunc(func(p []byte) (int, error) { return h.in.buffer.Read(p) })), hpack.NewDecoder(headerTableBytes, h.addField), hpack.NewEncoder(&h.encoded)
	h.framer.SetMaxReadFrameSize(largestFrame)
	h.framer.SetReuseFrames()
	h.decoder.SetMaxStringLength(2 * host.HeaderBytes)
	defer h.closeStreams()

	err := h.write(func(out *bufio.Writer) {
		var settings []byte
		for _, s := range []h2.Setting{
			{ID: h2.SettingMaxConcurrentStreams, Val: uint32(host.Streams)}, {ID: h2.SettingInitialWindowSize, Val: receiveWindow},
			{ID: h2.SettingMaxHeaderListSize, Val: uint32(host.HeaderBytes)},
		} {
			settings = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(settings, uint16(s.ID)), s.Val)
		}
		writeFrame(out, h2.FrameSettings, 0, 0, settings)
		writeFrame(out, h2.FrameWindowUpdate, 0, 0, numbers(uint32(h.left-firstWindow)))
	})
	c.multiplexed.Store(new(multiplexer(h)))
	if err == nil {
		err = h.readPreface()
	}
	for err == nil {
		err = h.readFrame()
		if broken, ok := errors.AsType[h2.StreamError](err); ok {
			err = h.refuse(broken.StreamID, broken.Code)
		}
	}
	if errors.Is(err, h2.ErrFrameTooLarge) {
		err = h2.ConnectionError(h2.ErrCodeFrameSize)
	}
	if code, broken := errors.AsType[h2.ConnectionError](err); broken {
		h.in.endHead()
		_ = h.write(func(out *bufio.Writer) { h.writeGoAway(out, h2.ErrCode(code)) }) // A courtesy.
		if c.socket.broken.Store(true); h.block.open && h.block.bytes > host.HeaderBytes {
			err = message.ErrLongHead
		}
		c.malformed(time.Now(), err)
	}
}

var errProtocol = h2.ConnectionError(h2.ErrCodeProtocol)

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (h *http2Conn) readPreface() error {
	if err := h.in.await(); err != nil {
		return err
	}
	h.in.inHead = true
	for i := range len(h2.ClientPreface) {
		if next, err := h.in.buffer.ReadByte(); err != nil {
			return err
		} else if next != h2.ClientPreface[i] {
			return errProtocol
		}
	}
	h.in.endHead()
	return nil
}

func (h *http2Conn) readFrame() error {
	if err := h.in.await(); err != nil {
		return err
	}
	h.in.inHead = true
	header, err := h.framer.ReadFrameHeader()
	if err != nil {
		return err
	}
	// A slow DATA frame is the body timeout's business.
	if header.Type == h2.FrameData {
		h.in.endHead()
	}
	frame, err := h.framer.ReadFrameForHeader(header)
	if _, onlyStream := errors.AsType[h2.StreamError](err); onlyStream && header.Type == h2.FrameHeaders {
		// Its fields have not reached the decoder, whose table is now out of step.
		return errProtocol
	} else if err != nil && !onlyStream {
		return err
	}
	if block, ok := frame.(interface{ HeadersEnded() bool }); !ok || block.HeadersEnded() {
		h.in.endHead()
	} else {
		h.in.timeHead()
	}
	if h.settled = h.settled || header.Type == h2.FrameSettings; !h.settled {
		return errProtocol
	}
	if err != nil {
		return err
	}
	return h.handle(frame)
}

func (h *http2Conn) handle(frame h2.Frame) error {
	switch f := frame.(type) {
	case *h2.HeadersFrame:
		h.block = headerBlock{open: true, stream: f.StreamID, ends: f.StreamEnded(), malformed: f.HasPriority() && f.Priority.StreamDep == f.StreamID, fields: h.block.fields[:0]}
		return h.readBlock(f.HeaderBlockFragment(), f.HeadersEnded())
	case *h2.ContinuationFrame:
		h.countControlFrame()
		return h.readBlock(f.HeaderBlockFragment(), f.HeadersEnded())
	case *h2.DataFrame:
		return h.receive(f)
	case *h2.WindowUpdateFrame:
		if f.Increment < smallIncrement && h.Slot.Limits().Lenient {
			h.countControlFrame()
		}
		return h.widen(f.StreamID, int64(f.Increment))
	case *h2.RSTStreamFrame:
		h.countReset(time.Now())
		_, err := h.cancelStream(f.StreamID)
		return err
	}
	h.countControlFrame()
	switch f := frame.(type) {
	case *h2.SettingsFrame:
		if !f.IsAck() {
			return h.applySettings(f)
		}
	case *h2.PingFrame:
		if !f.IsAck() {
			return h.write(func(out *bufio.Writer) { writeFrame(out, h2.FramePing, h2.FlagPingAck, 0, f.Data[:]) })
		}
	case *h2.PriorityFrame:
		if f.StreamDep == f.StreamID {
			return h2.StreamError{StreamID: f.StreamID, Code: h2.ErrCodeProtocol}
		}
	case *h2.PushPromiseFrame:
		return errProtocol
	}
	return nil
}

func (h *http2Conn) countControlFrame() {
	if h.controlFrames++; h.controlFrames%controlFramesPerReset == 0 {
		h.countReset(time.Now())
	}
}

func (h *http2Conn) applySettings(f *h2.SettingsFrame) error {
	const mostSettings = 32
	if f.NumSettings() > mostSettings {
		return h2.ConnectionError(h2.ErrCodeEnhanceYourCalm)
	}
	var err error
	// Nothing that follows the new settings may leave before their acknowledgement.
	failure := h.write(func(out *bufio.Writer) {
		if err = f.ForeachSetting(h.applySetting); err == nil {
			writeFrame(out, h2.FrameSettings, h2.FlagSettingsAck, 0, nil)
		}
	})
	return cmp.Or(err, failure)
}

func (h *http2Conn) applySetting(s h2.Setting) error {
	switch err := s.Valid(); {
	case err != nil:
		return err
	case s.ID == h2.SettingHeaderTableSize:
		h.encoder.SetMaxDynamicTableSize(s.Val)
	case s.ID == h2.SettingInitialWindowSize:
		return h.resizeWindows(int64(s.Val))
	}
	return nil
}

// refuse resets a stream for what its client did.
func (h *http2Conn) refuse(id uint32, code h2.ErrCode) error {
	// Making us reset a stream is as good as cancelling it.
	if wasOpen, _ := h.cancelStream(id); wasOpen || code == h2.ErrCodeRefusedStream {
		h.countReset(time.Now())
	}
	switch code {
	case h2.ErrCodeRefusedStream:
	// Frames that cross on the wire cause this.
	case h2.ErrCodeStreamClosed:
		h.countControlFrame()
	default:
		h.protocolError(time.Now())
	}
	return h.writeReset(id, code)
}

// goAway implements [multiplexer].
func (h *http2Conn) goAway(final bool) {
	frame := h.farewell
	if !final {
		frame = func(out *bufio.Writer) {
			writeFrame(out, h2.FrameGoAway, 0, 0, numbers(math.MaxInt32, uint32(h2.ErrCodeNo)))
		}
	}
	_ = h.write(frame) // The reader fails too.
}

func (h *http2Conn) farewell(out *bufio.Writer) { h.writeGoAway(out, h2.ErrCodeNo) }
