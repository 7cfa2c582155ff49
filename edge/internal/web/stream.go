package web

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// stream is a connection's plain text, as net/http sees it.
type stream struct {
	// Conn is the TLS session. Hiding its type keeps net/http from treating it as one.
	net.Conn
	conn *conn
	// frames is nil for HTTP/1.
	frames *frameWatch

	received  atomic.Int64
	peerGone  atomic.Bool
	malformed sync.Once
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.noteError(err)
	s.received.Add(int64(n))
	switch c := s.conn; {
	case n == 0:
	case s.frames != nil:
		s.frames.received(p[:n])
	default:
		c.mu.Lock()
		if len(c.exchanges) == 0 && c.headSince.IsZero() {
			c.headSince = time.Now()
		}
		c.mu.Unlock()
	}
	return n, err
}

func (s *stream) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	s.noteError(err)
	if s.frames != nil {
		s.frames.sent(p)
	}
	return n, err
}

func (s *stream) noteError(err error) {
	// net/http interrupts its own reads with a deadline.
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		s.peerGone.Store(true)
	}
}

// CloseWrite lets net/http deliver an error response before it closes.
func (s *stream) CloseWrite() error { return s.Conn.(*tls.Conn).CloseWrite() }

// Close is where a request that net/http refused to parse comes to light: it
// hangs up on a client that is still there, with the headers unaccounted for.
func (s *stream) Close() error {
	s.conn.mu.Lock()
	unparsed := !s.conn.headSince.IsZero()
	s.conn.mu.Unlock()
	if unparsed && !s.peerGone.Load() && !s.conn.server.Stopping() {
		s.scoreMalformed()
	}
	return s.Conn.Close()
}

func (s *stream) scoreMalformed() {
	s.malformed.Do(func() {
		c, now := s.conn, time.Now()
		// A page can make a browser send an overlong URL, and we never see the headers that would say so.
		if s.received.Load() >= int64(c.server.Limits.Host().HeaderBytes/2) {
			c.server.Guard.MaybeBrowser(now, &c.Slot)
		}
		c.Offend(now, malformedHTTP, "")
	})
}
