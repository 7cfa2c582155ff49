package web

import (
	"bytes"
	"io"
	"sync"
)

// recordBatch joins TLS records into one system call. crypto/tls makes one for
// each, and its records begin at about a kilobyte.
type recordBatch struct {
	mu   sync.Mutex
	held *bytes.Buffer
}

// Each has room for a piece, a head, and the records' overhead.
var spareBuffers = sync.Pool{New: func() any { return bytes.NewBuffer(make([]byte, 0, writePiece+8<<10)) }}

func (b *recordBatch) write(to io.Writer, p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held != nil {
		to = b.held
	}
	return to.Write(p)
}

func (b *recordBatch) hold() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held = spareBuffers.Get().(*bytes.Buffer)
}

func (b *recordBatch) release(to io.Writer) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, err := b.held.WriteTo(to)
	b.held.Reset()
	spareBuffers.Put(b.held)
	b.held = nil
	return err
}
