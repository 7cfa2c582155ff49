package web

import (
	"bufio"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/listener"
)

// A TLS record begins with its type.
const handshakeType = 22

// A record of this size or more is likely to have others right behind it.
const fullRecord = 8 << 10

// socket is a TCP connection, as TLS sees it.
type socket struct {
	listener.Socket
	*listener.TCPLink
	conn    *conn
	session interface {
		net.Conn
		CloseWrite() error
	}
	// altSvc is the header that announces HTTP/3, if this client can use it.
	altSvc string

	// These belong to the reader. recordTimed means that the watchdog knows of an unfinished record.
	// With noWait, only what has come already is read.
	record              recordPosition
	recordTimed, noWait bool
	// handshake is nil once the handshake is over.
	handshake *handshakeRecord

	// sending holds a token during a send. It is full until the handshake is over.
	sending chan struct{}
	// broken means that there is nothing more to say, not even the end of TLS.
	broken atomic.Bool
	recordBatch
}

// Read times a record that is sent slowly, which shows nothing at all above TLS.
func (s *socket) Read(p []byte) (n int, err error) {
	if s.noWait {
		n, err = s.ReadNow(p)
	} else {
		s.timeRecord(s.handshake == nil && s.record.unfinished())
		n, err = s.Socket.Read(p)
	}
	if !s.conn.plain {
		s.record.advance(p[:n])
	}
	if s.handshake != nil && n > 0 {
		if s.handshake.received == 0 && p[0] != handshakeType {
			s.conn.noteSent(p[:n])
		}
		s.handshake.read(n)
	}
	return n, err
}

func (s *socket) timeRecord(unfinished bool) {
	if unfinished != s.recordTimed {
		s.recordTimed = unfinished
		s.conn.updateWait(&s.conn.recordSince, false, unfinished)
	}
}

// decrypt waits for a record, and adds those that are right behind it.
func (s *socket) decrypt(p []byte) (n int, err error) {
	if n, err = s.session.Read(p); n == 0 {
		return 0, err
	}
	s.timeRecord(false)
	for got := n; got >= fullRecord && n < len(p); n += got {
		got = s.decryptReady(p[n:])
	}
	return n, nil
}

// decryptReady never waits. Any error comes again at the next read.
func (s *socket) decryptReady(p []byte) int {
	s.noWait = true
	n, _ := s.session.Read(p)
	s.noWait = false
	return n
}

func (s *socket) Write(p []byte) (int, error) {
	if s.handshake != nil {
		if s.handshake.wrote(len(p)); !s.handshake.signingAt.IsZero() {
			s.conn.server.signatures.pacer.Took(s.handshake.wroteAt.Sub(s.handshake.signingAt))
			s.handshake.signingAt = time.Time{}
		}
	}
	return s.write(s.Socket, p)
}

func (s *socket) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.conn.Remote) }

// SetWriteDeadline does nothing: writes are timed by the watchdog, and TLS leaves a past deadline behind when it ends.
func (s *socket) SetWriteDeadline(time.Time) error { return nil }

func (s *socket) Close() error {
	s.conn.Close()
	return nil
}

var spareWriters = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writePiece+heldBack) }}

// send encrypts what write writes, and passes it to the kernel in one piece.
func (s *socket) send(write func(*bufio.Writer)) error { return s.sendThen(write, func() {}) }

// sendThen calls sent before the next sender's turn.
func (s *socket) sendThen(write func(*bufio.Writer), sent func()) error {
	if !acquire(s.conn.ctx, s.sending) {
		return net.ErrClosed
	}
	defer func() { <-s.sending }()
	defer sent()
	err := s.encrypt(write)
	if failure := s.release(s.Socket); failure != nil {
		// TLS believes that these records went out, so nothing may follow them.
		s.Socket.Close()
		return failure
	}
	return err
}

func (s *socket) encrypt(write func(*bufio.Writer)) error {
	out := spareWriters.Get().(*bufio.Writer)
	defer spareWriters.Put(out)
	defer out.Reset(nil)
	out.Reset(s.session)
	s.hold()
	write(out)
	return out.Flush()
}

// endOutput, within a send, ends our side of TLS.
func (s *socket) endOutput(out *bufio.Writer) {
	if out.Flush() == nil {
		_ = s.session.CloseWrite() // It writes to the batch.
	}
}

// linger reads for a moment what the client is still sending.
func (s *socket) linger() {
	s.conn.updateWait(&s.conn.recordSince, true, false)
	if s.SetReadDeadline(time.Now().Add(lingerFor)) == nil {
		_, _ = io.Copy(io.Discard, s.Socket)
	}
}

// Disconnect implements [listener.Link]. An orderly end is announced if the kernel takes that at once.
func (s *socket) Disconnect(abrupt bool) {
	defer s.conn.cancel()
	defer s.TCPLink.Disconnect(abrupt)
	// The deadline frees TLS, if it is stuck in an answer of its own.
	if abrupt || s.broken.Load() || s.Socket.SetWriteDeadline(time.Unix(1, 0)) != nil {
		return
	}
	select {
	case s.sending <- struct{}{}:
		_ = s.encrypt(func(out *bufio.Writer) {
			if m := s.conn.multiplexed.Load(); m != nil {
				(*m).(*http2Conn).farewell(out)
			}
			s.endOutput(out)
		})
		_ = s.release(writerFunc(s.WriteNow))
	default:
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
