package web

import (
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

const (
	// Writing in pieces shows a slow reader's progress to the watchdog.
	writePiece = 32 << 10
	// A response of up to this size leaves in one piece, with its length.
	heldBack = 4 << 10
)

var spareHeld = sync.Pool{New: func() any { return new([heldBack]byte) }}

// response is the part of an exchange that belongs to whoever answers it.
type response struct {
	// header takes the edge's own fields, and then the upstream's.
	header message.Header
	// next is what has been written but not sent. Its data is in held, if that is set.
	next part
	held *[heldBack]byte
	// status is zero until the upstream has answered. declared is -1 without a Content-Length.
	status            int
	declared, written int64
	// discards is set if the body that the upstream writes is not the client's to see.
	discards             bool
	guessesType, trailed bool
	over                 bool

	// sending orders the 100 that a read of the body sends, and everything else.
	sending sync.Mutex
	// mayContinue is set while the client holds back its body until it is asked for it.
	mayContinue bool
}

// WriteHead implements [upstream.Client].
func (x *exchange) WriteHead(status int, header message.Header) {
	if x.status != 0 {
		return
	}
	if status < http.StatusOK {
		if x.request.TakesInterim() && (status != http.StatusSwitchingProtocols || x.request.Major == 1) {
			interim := slices.Clone(header)
			interim.Delete(verdictHeader)
			_ = x.send(part{status: status, header: interim}) // The final response fails too.
		}
		return
	}
	now := time.Now()
	if x.header = append(x.header, header...); !x.own && x.refused() == 0 {
		x.judgeResponse(now, status)
	}
	if refusal := x.refused(); refusal != 0 {
		status, x.discards = refusal, true
		x.header = slices.DeleteFunc(x.header, func(f message.Field) bool { return !f.Is("Retry-After") })
	} else {
		x.applyVerdict(now, x.header.Get(verdictHeader), status)
		x.header.Delete(verdictHeader)
	}
	if s := x.conn.socket; s != nil && s.altSvc != "" {
		x.header.Set("Alt-Svc", s.altSvc)
	}
	if !x.header.Has("Date") {
		x.header.Add("Date", now.UTC().Format(http.TimeFormat))
	}
	x.declared, x.trailed = -1, x.header.Has("Trailer")
	if text, sized := x.header.Lookup("Content-Length"); sized {
		if length, err := strconv.ParseUint(text, 10, 63); err == nil && status != http.StatusNoContent {
			x.declared = int64(length)
		} else {
			x.header.Delete("Content-Length")
		}
	}
	x.status, x.next.status = status, status
}

func (x *exchange) refused() int { return int(x.refusal.Load()) }

func (x *exchange) hasBody() bool { return !x.discards && message.HasBody(x.request.Method, x.status) }

func (x *exchange) Write(p []byte) (int, error) {
	if x.WriteHead(http.StatusOK, nil); !x.hasBody() || len(p) == 0 {
		return len(p), nil
	}
	if x.written += int64(len(p)); x.declared >= 0 && x.written > x.declared {
		return 0, http.ErrContentLength
	}
	if len(x.next.data)+len(p) <= heldBack {
		if x.held == nil {
			x.held = spareHeld.Get().(*[heldBack]byte)
			x.next.data = x.held[:0]
		}
		x.next.data = append(x.next.data, p...)
		return len(p), nil
	}
	if len(x.next.data) > 0 {
		if err := x.flush(); err != nil {
			return 0, err
		}
	}
	sent := 0
	for piece := range slices.Chunk(p, writePiece) {
		x.next.data = piece
		x.next.last = sent+len(piece) == len(p) && x.written == x.declared && !x.trailed
		if err := x.flush(); err != nil {
			return sent, err
		}
		sent += len(piece)
	}
	return sent, nil
}

// Flush implements [upstream.Client].
func (x *exchange) Flush() { _ = x.flush() } // The next write fails too.

func (x *exchange) flush() (err error) {
	p := x.next
	if x.next = (part{}); p.status != 0 {
		if x.guessesType && len(p.data) > 0 {
			x.header.Add("Content-Type", http.DetectContentType(p.data))
		}
		p.header = x.header
	}
	if !x.over && (p.status != 0 || len(p.data) > 0 || p.last) {
		x.over = p.last
		err = x.send(p)
	}
	// After a failure, the transport may still be reading it.
	if x.held != nil && err == nil {
		spareHeld.Put(x.held)
	}
	x.held = nil
	return err
}

func (x *exchange) send(p part) error {
	x.sending.Lock()
	defer x.sending.Unlock()
	if p.status == http.StatusContinue && !x.mayContinue {
		return nil
	}
	_, err := x.timed(&x.download, x.client.Slot.Limits().WriteTimeout, func() (int, error) { return len(p.data), x.stream.send(p) })
	if p.status == http.StatusContinue || p.status >= http.StatusOK {
		x.mayContinue = false
	}
	if err != nil {
		x.stream.reset()
	}
	return err
}

// SetTrailer implements [upstream.Client].
func (x *exchange) SetTrailer(trailer message.Header) {
	for _, f := range trailer {
		if x.hasBody() && httpguts.ValidTrailerHeader(f.Name) && !f.Is(verdictHeader) {
			x.next.trailer.Add(f.Name, f.Value)
		}
	}
}

// Reset implements [upstream.Client].
func (x *exchange) Reset() {
	x.over = true
	x.stream.reset()
}

// completeResponse sends what is left when the upstream returns.
func (x *exchange) completeResponse() {
	if x.over {
		return
	}
	if x.WriteHead(http.StatusOK, nil); x.hasBody() && x.declared >= 0 && x.written != x.declared {
		x.Flush()
		x.Reset()
		return
	}
	x.next.last = true
	if x.next.status != 0 && x.declared < 0 && x.next.trailer == nil && message.HasBody(x.request.Method, x.status) {
		x.header.Add("Content-Length", strconv.Itoa(len(x.next.data)))
	}
	x.Flush()
}
