package web

import (
	"cmp"
	"math"

	h2 "golang.org/x/net/http2"
)

// inflow is a window that we grant.
type inflow struct {
	// left is what the client may still send, and owed the credit that it has not been told of.
	left, owed int
}

// credit returns what to tell the client now, if anything.
func (f *inflow) credit(n int) (tell int) {
	if f.owed += n; f.owed >= creditStep {
		tell, f.left, f.owed = f.owed, f.left+f.owed, 0
	}
	return tell
}

func (h *http2Conn) receive(f *h2.DataFrame) error {
	if len(f.Data()) == 0 && !f.StreamEnded() {
		h.countControlFrame()
	}
	shared, own, err := h.buffer(f)
	return cmp.Or(h.writeCredit(shared, f.StreamID, own), err)
}

// buffer returns the credit that is due at once. The connection's window must not close
// on all streams because some are not being read, so the body budget pays for what they hold.
func (h *http2Conn) buffer(f *h2.DataFrame) (shared, own int, err error) {
	h.state.Lock()
	defer h.state.Unlock()
	s, size, data := h.streams[f.StreamID], int(f.Length), f.Data()
	switch h.left -= size; {
	case f.StreamID > h.newest:
		return 0, 0, errProtocol
	case h.left < 0:
		return 0, 0, h2.ConnectionError(h2.ErrCodeFlowControl)
	case s == nil || s.ended:
		return h.credit(size), 0, h2.StreamError{StreamID: f.StreamID, Code: h2.ErrCodeStreamClosed}
	case size > s.left:
		return h.credit(size), 0, h2.StreamError{StreamID: s.id, Code: h2.ErrCodeFlowControl}
	case !s.arrived(len(data), f.StreamEnded()):
		return h.credit(size), 0, h2.StreamError{StreamID: s.id, Code: h2.ErrCodeProtocol}
	}
	s.body.Write(data)
	s.left, h.buffered = s.left-size, h.buffered+len(data)
	due := size - len(data)
	own = s.credit(due)
	if h.buffered-h.charged > receiveWindow && h.server.Guard.HoldBody(&h.Slot, len(data)) {
		h.charged, due = h.charged+len(data), size
	}
	return h.credit(due), own, nil
}

// release notes that n buffered bytes have gone, and returns the credit for them. It needs the state lock.
func (h *http2Conn) release(n int) int {
	paid := min(n, h.charged)
	if h.buffered, h.charged = h.buffered-n, h.charged-paid; paid > 0 {
		h.server.Guard.FreeBody(&h.Slot, paid)
	}
	return h.credit(n - paid)
}

func (h *http2Conn) widen(id uint32, by int64) error {
	h.state.Lock()
	defer h.state.Unlock()
	switch s := h.streams[id]; {
	case id > h.newest:
		return errProtocol
	case id == 0:
		if h.sendWindow += by; h.sendWindow > math.MaxInt32 {
			return h2.ConnectionError(h2.ErrCodeFlowControl)
		} else if h.sendWindow <= by {
			for _, s := range h.streams {
				s.changed.Broadcast()
			}
		}
	case s != nil:
		if s.sendWindow += by; s.sendWindow > math.MaxInt32 {
			return h2.StreamError{StreamID: id, Code: h2.ErrCodeFlowControl}
		}
		s.changed.Broadcast()
	}
	return nil
}

func (h *http2Conn) resizeWindows(size int64) error {
	h.state.Lock()
	defer h.state.Unlock()
	for _, s := range h.streams {
		if s.sendWindow += size - h.streamWindow; s.sendWindow > math.MaxInt32 {
			return h2.ConnectionError(h2.ErrCodeFlowControl)
		}
		s.changed.Broadcast()
	}
	h.streamWindow = size
	return nil
}

func (s *http2Stream) awaitWindow() {
	s.conn.state.Lock()
	defer s.conn.state.Unlock()
	for !s.closed && min(s.sendWindow, s.conn.sendWindow) <= 0 {
		s.changed.Wait()
	}
}

// take returns how many of n bytes may be sent now.
func (s *http2Stream) take(n int, last bool) (allowed int, open bool) {
	h := s.conn
	h.state.Lock()
	defer h.state.Unlock()
	if s.closed {
		return 0, false
	}
	taken := max(0, min(int64(n), s.sendWindow, h.sendWindow))
	s.sendWindow, h.sendWindow = s.sendWindow-taken, h.sendWindow-taken
	// The client may replace the stream as soon as it sees the end.
	if s.answered = last && taken == int64(n); s.answered && s.ended {
		delete(h.streams, s.id)
	}
	return int(taken), true
}
