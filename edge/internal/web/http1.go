package web

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

const (
	// A request that takes this long is cancelled if its client leaves.
	watchAfter = 50 * time.Millisecond
	// An unread body of up to this size is read to its end, to keep the connection.
	longestDiscard = 256 << 10
	// Closing on unread bytes resets the connection, and the client may lose the response.
	lingerFor = 2 * time.Second
)

// serveHTTP1 serves one request after another until the connection must close.
func (c *conn) serveHTTP1() {
	in := bufio.NewReader(c.socket.session)
	for first := true; awaitRequest(in); first = false {
		if first {
			start, _ := in.Peek(in.Buffered()) // It is in the buffer.
			if c.plain && start[0] == handshakeType {
				c.refuseTLS(time.Now())
				return
			}
			c.noteSent(start)
		}
		c.updateWait(&c.headSince, true, true)
		r, err := message.ReadRequest(in, c.server.Limits.Host().HeaderBytes+in.Size())
		fault, refused := errors.AsType[*message.Error](err)
		if err != nil && !refused {
			return
		}
		if c.updateWait(&c.headSince, true, false); refused {
			c.refuseHTTP1(fault)
			return
		}
		s := &http1Stream{in: in, body: r.Body, closes: r.Close}
		if s.exchange = c.begin(r, s); !s.serve() {
			return
		}
	}
}

// awaitRequest passes over the line breaks that some clients put after a body, which begin no request.
func awaitRequest(in *bufio.Reader) bool {
	for range len("\r\n\r\n") {
		if next, err := in.Peek(1); err != nil || next[0] != '\r' && next[0] != '\n' {
			return err == nil
		}
		_, _ = in.Discard(1) // It is in the buffer.
	}
	_, err := in.Peek(1)
	return err == nil
}

func (c *conn) refuseHTTP1(fault *message.Error) {
	_ = c.socket.send(func(out *bufio.Writer) { // A courtesy: the connection closes either way.
		message.WriteStatus(out, fault.Status)
		fmt.Fprintf(out, "Content-Type: text/plain\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s\n", len(fault.Cause)+1, fault.Cause)
		c.socket.endOutput(out)
	})
	if c.malformed(time.Now(), fault); fault == message.ErrLongHead {
		c.socket.linger()
	}
}

// http1Stream is one request's turn on a connection.
type http1Stream struct {
	exchange *exchange
	in       *bufio.Reader
	body     io.Reader
	// closes and chunked are settled with the response's head.
	closes, chunked bool
	hijacked        atomic.Bool

	mu sync.Mutex
	// watch starts a read that notices the client's leaving, and watched is closed when that returns.
	watch   *time.Timer
	watched chan struct{}
	ended   bool
}

// serve reports whether the connection can take another request.
func (s *http1Stream) serve() bool {
	x, c := s.exchange, s.exchange.conn
	if x.request.ContentLength == 0 {
		s.watchForLeaving()
	}
	if x.serve(); s.hijacked.Load() {
		<-c.ctx.Done()
	}
	reusable := !s.closes && !c.Ended() && x.discardBody()
	if x.finish(); reusable {
		s.stopWatching()
	} else if x.uploading() {
		c.socket.linger()
	}
	return reusable
}

func (s *http1Stream) watchForLeaving() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watch != nil || s.ended {
		return
	}
	s.watched = make(chan struct{})
	s.watch = time.AfterFunc(watchAfter, func() {
		defer close(s.watched)
		if _, err := s.in.Peek(1); err != nil && !s.hijacked.Load() {
			s.exchange.cancel()
		}
	})
}

// stopWatching returns when the input is free, which may be when the client next sends.
func (s *http1Stream) stopWatching() {
	s.mu.Lock()
	reading := !s.ended && s.watch != nil && !s.watch.Stop()
	s.ended = true
	s.mu.Unlock()
	if reading {
		<-s.watched
	}
}

func (s *http1Stream) Read(p []byte) (int, error) {
	n, err := s.body.Read(p)
	if fault, malformed := errors.AsType[*message.Error](err); malformed && s.exchange.client.Slot.Limits().Lenient {
		s.exchange.conn.malformed(time.Now(), fault)
	} else if errors.Is(err, io.EOF) {
		s.watchForLeaving()
	}
	return n, err
}

func (s *http1Stream) send(p part) error {
	if p.status >= http.StatusOK && !s.hijacked.Load() {
		s.frame(p.status, p.header)
	}
	socket := s.exchange.conn.socket
	return socket.send(func(out *bufio.Writer) {
		if p.status != 0 {
			message.WriteStatus(out, p.status)
			message.WriteFields(out, p.header)
		}
		if !s.chunked {
			_, _ = out.Write(p.data) // send has the error.
		} else if message.WriteChunk(out, p.data); p.last {
			message.EndChunks(out, p.trailer)
		}
		if p.last && s.closes {
			socket.endOutput(out)
		}
	})
}

// frame decides how the response ends, and whether the connection ends with it.
func (s *http1Stream) frame(status int, header http.Header) {
	x, r := s.exchange, s.exchange.request
	unsized := header["Content-Length"] == nil && message.HasBody(r.Method, status)
	s.chunked = unsized && r.ProtoMinor > 0
	s.closes = s.closes || unsized && !s.chunked || x.conn.server.Stopping() || x.conn.retiring.Load() ||
		httpguts.HeaderValuesContainsToken(header["Connection"], "close") ||
		x.uploading() && (x.mayContinue || r.ContentLength < 0 || r.ContentLength > longestDiscard)
	if delete(header, "Transfer-Encoding"); s.chunked {
		header["Transfer-Encoding"] = []string{"chunked"}
	}
	if s.closes {
		header["Connection"] = []string{"close"}
	} else if r.ProtoMinor == 0 {
		header["Connection"] = []string{"keep-alive"}
	}
}

// reset closes without the end of TLS, so that no client takes part of a response for the whole.
func (s *http1Stream) reset() {
	c := s.exchange.conn
	if c.socket.broken.Store(true); s.exchange.isForwarded() {
		c.Drop(true)
	} else {
		c.Close()
	}
}
