package front

import (
	"bytes"
	"io"
	"sync"
)

// gatherer joins TLS records into one system call. crypto/tls makes one for
// each, and its records begin at about a kilobyte.
type gatherer struct {
	mu   sync.Mutex
	held *bytes.Buffer
}

// Each has room for a piece, what net/http had buffered, and the records' overhead.
var spareBuffers = sync.Pool{New: func() any { return bytes.NewBuffer(make([]byte, 0, writePiece+8<<10)) }}

func (g *gatherer) write(to io.Writer, p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held != nil {
		to = g.held
	}
	return to.Write(p)
}

func (g *gatherer) hold() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held = spareBuffers.Get().(*bytes.Buffer)
}

func (g *gatherer) release(to io.Writer) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, err := g.held.WriteTo(to)
	g.held.Reset()
	spareBuffers.Put(g.held)
	g.held = nil
	return err
}

// gathering is a response, each of whose writes reaches the socket in one piece.
type gathering struct {
	response io.Writer
	socket   *socket
}

func (g gathering) Write(p []byte) (int, error) {
	g.socket.hold()
	n, err := g.response.Write(p)
	if failure := g.socket.release(g.socket.TCPConn); failure != nil {
		// TLS believes that these records went out, so nothing may follow them.
		g.socket.TCPConn.Close()
		return 0, failure
	}
	return n, err
}
