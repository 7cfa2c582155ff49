package web

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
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

// response is the part of an exchange that belongs to its handler.
type response struct {
	header http.Header
	// next is what has been written but not sent.
	next part
	// status is zero until the upstream has answered. declared is -1 without a Content-Length.
	status            int
	declared, written int64
	// discards is set if the body that the upstream writes is not the client's to see.
	discards bool
	over     bool

	// sending orders the 100 that a read of the body sends, and everything else.
	sending sync.Mutex
	// mayContinue is set while the client holds back its body until it is asked for it.
	mayContinue bool
}

func (x *exchange) Header() http.Header { return x.header }

func (x *exchange) WriteHeader(status int) {
	if x.status != 0 {
		return
	}
	header := maps.Clone(x.header)
	verdict := header.Get(verdictHeader)
	delete(header, verdictHeader)
	if status < http.StatusOK {
		if x.request.ProtoAtLeast(1, 1) && (status != http.StatusSwitchingProtocols || x.request.ProtoMajor == 1) {
			_ = x.send(part{status: status, header: header}) // The final response fails too.
		}
		return
	}
	if !x.own && x.refused() == 0 {
		x.judgeResponse(status)
	}
	if refusal := x.refused(); refusal != 0 {
		status, x.discards, header = refusal, true, http.Header{"Retry-After": header["Retry-After"]}
	} else {
		x.applyVerdict(verdict, status)
	}
	if s := x.conn.socket; s != nil && s.altSvc != nil {
		header["Alt-Svc"] = s.altSvc
	}
	if _, dated := header["Date"]; !dated {
		header["Date"] = []string{time.Now().UTC().Format(http.TimeFormat)}
	}
	length, err := strconv.ParseUint(cmp.Or(header.Get("Content-Length"), "none"), 10, 63)
	if x.declared = int64(length); err != nil || status == http.StatusNoContent {
		x.declared = -1
		delete(header, "Content-Length")
	}
	x.status, x.next = status, part{status: status, header: header}
}

func (x *exchange) refused() int {
	x.conn.mu.Lock()
	defer x.conn.mu.Unlock()
	return x.refusal
}

func (x *exchange) hasBody() bool { return !x.discards && message.HasBody(x.request.Method, x.status) }

func (x *exchange) Write(p []byte) (int, error) {
	if x.WriteHeader(http.StatusOK); !x.hasBody() || len(p) == 0 {
		return len(p), nil
	}
	if x.written += int64(len(p)); x.declared >= 0 && x.written > x.declared {
		return 0, http.ErrContentLength
	}
	if len(x.next.data)+len(p) <= heldBack {
		x.next.data = append(x.next.data, p...)
		return len(p), nil
	}
	if len(x.next.data) > 0 {
		if err := x.FlushError(); err != nil {
			return 0, err
		}
	}
	sent := 0
	for piece := range slices.Chunk(p, writePiece) {
		x.next.data = piece
		x.next.last = sent+len(piece) == len(p) && x.written == x.declared && x.header["Trailer"] == nil
		if err := x.FlushError(); err != nil {
			return sent, err
		}
		sent += len(piece)
	}
	return sent, nil
}

// Flush implements [http.Flusher].
func (x *exchange) Flush() { _ = x.FlushError() } // The next write fails too.

// FlushError is how http.ResponseController flushes.
func (x *exchange) FlushError() error {
	x.WriteHeader(http.StatusOK)
	p := x.next
	if x.next = (part{}); x.over || p.status == 0 && len(p.data) == 0 && !p.last {
		return nil
	}
	if _, typed := p.header["Content-Type"]; p.status != 0 && !typed && len(p.data) > 0 && p.header["Content-Encoding"] == nil {
		p.header.Set("Content-Type", http.DetectContentType(p.data))
	}
	x.over = p.last
	return x.send(p)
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

// completeResponse sends what is left when the upstream returns.
func (x *exchange) completeResponse() {
	if x.over {
		return
	}
	if x.WriteHeader(http.StatusOK); x.hasBody() && x.declared >= 0 && x.written != x.declared {
		x.Flush()
		x.stream.reset()
		return
	}
	x.next.last = true
	if x.hasBody() {
		x.next.trailer = x.trailer()
	}
	if x.next.status != 0 && x.declared < 0 && x.next.trailer == nil && message.HasBody(x.request.Method, x.status) {
		x.next.header["Content-Length"] = []string{strconv.Itoa(len(x.next.data))}
	}
	x.Flush()
}

// trailer collects the headers that were announced as trailers, or have net/http's prefix for them.
func (x *exchange) trailer() (trailer http.Header) {
	for key, values := range x.header {
		name, prefixed := strings.CutPrefix(key, http.TrailerPrefix)
		if (prefixed || httpguts.HeaderValuesContainsToken(x.header["Trailer"], name)) && httpguts.ValidTrailerHeader(name) && !strings.EqualFold(name, verdictHeader) {
			if trailer == nil {
				trailer = http.Header{}
			}
			trailer[name] = values
		}
	}
	return trailer
}

// eachField gives a head, or with no status trailers, in the form of HTTP/2 and 3.
func eachField(status int, header http.Header, write func(name, value string)) {
	if status != 0 {
		write(":status", strconv.Itoa(status))
	}
	for name, values := range header {
		for _, value := range values {
			if !message.HopByHop(name) && httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value) {
				write(strings.ToLower(name), value)
			}
		}
	}
}
