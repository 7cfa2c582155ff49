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

// http1Conn is the stream of one request after another.
type http1Conn struct {
	input
	// These describe the present request. closes and chunked are settled with the response's head.
	exchange        *exchange
	body            io.Reader
	closes, chunked bool
	hijacked        atomic.Bool
	// paused means that it is the first request, or came long after the one before.
	paused    bool
	lastBegan time.Time

	// watch starts a read that notices the client's leaving, and watched gets a value when that returns.
	watch   *time.Timer
	watched chan struct{}

	mu              sync.Mutex
	watching, ended bool
}

// serveHTTP1 closes the connection when it is done with it, which may be after it returns.
func (c *conn) serveHTTP1() {
	h := &http1Conn{input: input{conn: c}, watched: make(chan struct{}, 1)}
	if !h.awaitRequest() {
		c.Close()
		return
	}
	start, _ := h.buffer.Peek(h.buffer.Buffered()) // It is in the buffer.
	if c.plain && start[0] == handshakeType {
		c.refuseTLS(time.Now())
		c.Close()
		return
	}
	c.noteSent(start)
	h.serveAll()
}

func (h *http1Conn) serveAll() {
	for h.awaitRequest() && h.serve() {
		// A request doubles the stack. A client that paused before it will likely pause again, so a new goroutine waits.
		if h.paused {
			go h.serveAll()
			return
		}
	}
	h.conn.Close()
}

// awaitRequest passes over the line breaks that some clients put after a body, which begin no request.
func (h *http1Conn) awaitRequest() bool {
	for range len("\r\n\r\n") {
		if h.await() != nil {
			return false
		}
		if next, _ := h.buffer.Peek(1); next[0] != '\r' && next[0] != '\n' { // It is in the buffer.
			return true
		}
		_, _ = h.buffer.Discard(1) // Likewise.
	}
	return h.await() == nil
}

// serve reads and answers a request, and reports whether the connection can take another.
func (h *http1Conn) serve() bool {
	c, x := h.conn, newExchange()
	h.inHead = true
	if err := x.request.Read(h.buffer, c.server.Limits.Host().HeaderBytes+h.buffer.Size()); err != nil {
		if fault, refused := errors.AsType[*message.Error](err); refused {
			h.endHead()
			c.refuseHTTP1(fault)
		}
		return false
	}
	h.endHead()
	h.exchange, h.body, h.closes, h.chunked, h.ended = x, x.request.Body, x.request.Close, false, false
	if c.begin(x, h); h.body == nil {
		h.release()
		h.watchForLeaving()
	}
	h.paused, h.lastBegan = x.began.Sub(h.lastBegan) > time.Second, x.began
	if x.serve(); h.hijacked.Load() {
		<-c.ctx.Done()
	}
	reusable := !h.closes && !c.Ended() && x.discardBody()
	if x.finish(); reusable {
		h.exchange, h.body = nil, nil
		x.recycle()
		h.stopWatching()
	} else if x.uploading() {
		c.socket.linger()
	}
	return reusable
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

func (h *http1Conn) watchForLeaving() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watching || h.ended {
		return
	}
	if h.watching = true; h.watch != nil {
		h.watch.Reset(watchAfter)
		return
	}
	h.watch = time.AfterFunc(watchAfter, func() {
		if h.await() != nil && !h.hijacked.Load() {
			h.conn.cancelRequests()
		}
		h.watched <- struct{}{}
	})
}

// stopWatching returns when the input is free, which may be when the client next sends.
func (h *http1Conn) stopWatching() {
	h.mu.Lock()
	reading := h.watching && !h.watch.Stop()
	h.watching, h.ended = false, true
	h.mu.Unlock()
	if reading {
		<-h.watched
	}
}

func (h *http1Conn) readBody(p []byte) (int, error) {
	n, err := h.body.Read(p)
	if fault, malformed := errors.AsType[*message.Error](err); malformed && h.exchange.client.Slot.Limits().Lenient {
		h.conn.malformed(time.Now(), fault)
	} else if errors.Is(err, io.EOF) {
		h.watchForLeaving()
	}
	return n, err
}

func (h *http1Conn) send(p part) error {
	if p.status >= http.StatusOK && !h.hijacked.Load() {
		h.frame(p.status, &p.header)
	}
	socket := h.conn.socket
	return socket.send(func(out *bufio.Writer) {
		if p.status != 0 {
			message.WriteStatus(out, p.status)
			message.WriteFields(out, p.header)
		}
		if !h.chunked {
			_, _ = out.Write(p.data) // send has the error.
		} else if message.WriteChunk(out, p.data); p.last {
			message.EndChunks(out, p.trailer)
		}
		if p.last && h.closes {
			socket.endOutput(out)
		}
	})
}

// frame decides how the response ends, and whether the connection ends with it.
func (h *http1Conn) frame(status int, header *message.Header) {
	x, r := h.exchange, &h.exchange.request
	unsized := !header.Has("Content-Length") && message.HasBody(r.Method, status)
	h.chunked = unsized && r.Minor > 0
	h.closes = h.closes || unsized && !h.chunked || x.conn.server.Stopping() || x.conn.retiring.Load() ||
		header.HasToken("Connection", "close") ||
		r.ContentLength != 0 && x.uploading() && (x.mayContinue || r.ContentLength < 0 || r.ContentLength > longestDiscard)
	if header.Delete("Transfer-Encoding"); h.chunked {
		header.Add("Transfer-Encoding", "chunked")
	}
	if h.closes {
		header.Set("Connection", "close")
	} else if r.Minor == 0 {
		header.Set("Connection", "keep-alive")
	}
}

// reset closes without the end of TLS, so that no client takes part of a response for the whole.
func (h *http1Conn) reset() {
	c := h.conn
	if c.socket.broken.Store(true); len(c.Requests()) > 0 {
		c.Drop(true)
	} else {
		c.Close()
	}
}
