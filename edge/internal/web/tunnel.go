package web

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"
)

// Hijack turns an HTTP/1 connection into a tunnel, such as a WebSocket. It may
// be silent for as long as it likes, but must keep reading.
func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	s, can := x.stream.(*http1Conn)
	if !can || x.over {
		return nil, nil, http.ErrNotSupported
	}
	s.hijacked.Store(true)
	x.shared.Store(true)
	if x.status != 0 {
		x.Flush()
	}
	x.status, x.over = http.StatusSwitchingProtocols, true
	x.leaveQueue(time.Now(), false)
	x.conn.mu.Lock()
	x.socketSince = time.Time{}
	x.conn.mu.Unlock()
	x.conn.server.Guard.Served(time.Now(), &x.client.Slot, true)
	x.conn.socket.BecomeTunnel()
	t := tunnel{x.conn.socket.session, s}
	return t, bufio.NewReadWriter(bufio.NewReader(t), bufio.NewWriter(t)), nil
}

type tunnel struct {
	net.Conn
	stream *http1Conn
}

func (t tunnel) Read(p []byte) (int, error) {
	t.stream.stopWatching()
	if err := t.stream.await(); err != nil {
		return 0, err
	}
	return t.stream.buffer.Read(p)
}

func (t tunnel) Write(p []byte) (written int, err error) {
	x := t.stream.exchange
	for piece := range slices.Chunk(p, writePiece) {
		if _, err := x.timed(&x.download, x.client.Slot.Limits().WriteTimeout, func() (int, error) {
			return len(piece), x.conn.socket.send(func(out *bufio.Writer) { _, _ = out.Write(piece) })
		}); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// CloseWrite passes on the upstream's half-close.
func (t tunnel) CloseWrite() error {
	s := t.stream.exchange.conn.socket
	if s.conn.plain {
		return errors.ErrUnsupported
	}
	return s.send(s.endOutput)
}

func (t tunnel) Close() error {
	t.stream.exchange.conn.Close()
	return nil
}
