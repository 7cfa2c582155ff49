package web

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"slices"
	"time"
)

const (
	// Writing in pieces shows a slow reader's progress to the watchdog.
	writePiece = 32 << 10
	shortWrite = 2 << 10
)

func (x *exchange) Header() http.Header { return x.response.Header() }

func (x *exchange) WriteHeader(status int) {
	if x.answered {
		return
	}
	header := x.Header()
	verdict := header.Get(verdictHeader)
	delete(header, verdictHeader)
	if status >= http.StatusOK {
		x.answered = true
		if refusal := x.refused(); refusal != 0 {
			clear(header)
			status = refusal
		} else {
			x.applyVerdict(verdict, status)
		}
		x.announceHTTP3(header)
		// To keep the connection, net/http would discard the body that the upstream is still reading.
		if x.conn.server.upstreamStreams && x.conn.protocol == http1 && x.uploading() {
			header.Set("Connection", "close")
		}
	}
	x.response.WriteHeader(status)
}

func (x *exchange) uploading() bool {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	return !x.bodyDone
}

func (x *exchange) refused() int {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	return x.refusal
}

func (x *exchange) Write(p []byte) (int, error) {
	x.WriteHeader(http.StatusOK)
	if x.refused() != 0 {
		return len(p), nil
	}
	// HTTP/2 writes on another goroutine, and a short write goes no further than net/http's buffer.
	if x.conn.protocol == http1 && len(p) > shortWrite {
		return x.send(batchWriter{x.response, x.conn.socket}, p)
	}
	return x.send(x.response, p)
}

func (x *exchange) send(w io.Writer, p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, writePiece) {
		n, err := x.timed(&x.download, x.client.Slot.Limits().WriteTimeout, func() (int, error) { return w.Write(piece) })
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// FlushError is how http.ResponseController flushes.
func (x *exchange) FlushError() error {
	x.WriteHeader(http.StatusOK)
	_, err := x.timed(&x.download, x.client.Slot.Limits().WriteTimeout, func() (int, error) {
		return 0, http.NewResponseController(x.response).Flush()
	})
	return err
}

// completeResponse keeps the verdict out of the trailers.
func (x *exchange) completeResponse() {
	x.WriteHeader(http.StatusOK)
	delete(x.Header(), verdictHeader)
	delete(x.Header(), http.TrailerPrefix+verdictHeader)
}

// Hijack turns an HTTP/1 connection into a tunnel, such as a WebSocket, which
// must end before the handler returns. It may be silent for as long as it likes,
// but must keep reading.
func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	nc, buffered, err := http.NewResponseController(x.response).Hijack()
	if err != nil {
		return nil, nil, err
	}
	x.answered = true
	x.conn.server.Guard.Served(time.Now(), &x.client.Slot, true)
	x.conn.socket.link.BecomeTunnel()
	return tunnel{nc.(*stream), x}, buffered, nil
}

type tunnel struct {
	*stream
	exchange *exchange
}

func (t tunnel) Write(p []byte) (int, error) { return t.exchange.send(t.stream, p) }
