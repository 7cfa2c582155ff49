package web

import (
	"bufio"
	"sync"
)

var spareReaders = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// input is what a client sends over TCP, after TLS. A connection that waits for its client holds no buffer.
type input struct {
	conn   *conn
	buffer *bufio.Reader
	// start takes the first bytes after a wait. unread is what the buffer has yet to get of them.
	start  [128]byte
	unread []byte
	// inHead is set while a head is read. late means that it did not come in one piece, and so is being timed.
	inHead, late bool
}

// await returns once the buffer holds something.
func (in *input) await() error {
	if in.release(); in.buffer != nil {
		return nil
	}
	n, err := in.conn.socket.decrypt(in.start[:])
	if n == 0 {
		return err
	}
	in.unread, in.buffer = in.start[:n], spareReaders.Get().(*bufio.Reader)
	in.buffer.Reset(in)
	_, err = in.buffer.Peek(1)
	return err
}

// release gives up the buffer if it is empty. No body may still be reading from it.
func (in *input) release() {
	if in.buffer != nil && in.buffer.Buffered() == 0 {
		in.buffer.Reset(nil)
		spareReaders.Put(in.buffer)
		in.buffer = nil
	}
}

// Read fills the buffer.
func (in *input) Read(p []byte) (int, error) {
	if n := copy(p, in.unread); n > 0 {
		if in.unread = nil; n == len(in.start) {
			n += in.conn.socket.decryptReady(p[n:])
		}
		return n, nil
	}
	if in.inHead {
		in.timeHead()
	}
	return in.conn.socket.decrypt(p)
}

// timeHead puts the rest of a head under the watchdog.
func (in *input) timeHead() {
	if !in.late {
		in.late = true
		in.conn.updateWait(&in.conn.headSince, false, true)
	}
}

func (in *input) endHead() {
	if in.inHead = false; in.late {
		in.late = false
		in.conn.updateWait(&in.conn.headSince, true, false)
	}
}
