package web

import "encoding/binary"

// frameScanner finds frame boundaries in a byte stream without buffering it.
type frameScanner struct {
	headerSize  int
	payloadSize func(header []byte) int

	// start holds the current frame's first bytes: enough for a GOAWAY's error code.
	start [http2HeaderSize + 8]byte
	// size is zero until the header is complete.
	got, size int
}

func tlsRecords() frameScanner {
	return frameScanner{headerSize: 5, payloadSize: func(h []byte) int { return int(binary.BigEndian.Uint16(h[3:])) }}
}

func http2Frames() frameScanner {
	return frameScanner{headerSize: http2HeaderSize, payloadSize: func(h []byte) int { return int(binary.BigEndian.Uint32(h) >> 8) }}
}

// feed calls complete with the first bytes of each frame that ends in data.
func (f *frameScanner) feed(data []byte, complete func(start []byte)) {
	for len(data) > 0 {
		n := min(len(data), max(f.size, f.headerSize)-f.got)
		if f.got < len(f.start) {
			copy(f.start[f.got:], data[:n])
		}
		f.got, data = f.got+n, data[n:]
		if f.size == 0 && f.got == f.headerSize {
			f.size = f.headerSize + f.payloadSize(f.start[:])
		}
		if f.got == f.size {
			complete(f.start[:min(f.got, len(f.start))])
			f.got, f.size = 0, 0
		}
	}
}

func (f *frameScanner) midFrame() bool { return f.got > 0 }
