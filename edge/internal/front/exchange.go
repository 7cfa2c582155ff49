package front

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/journal"
)

// Writing in pieces shows a slow reader's progress to the watchdog.
const writePiece = 32 << 10

var errOverBudget = errors.New("too many request bodies in flight")

// exchange is one request and its response, as the upstream sees them.
type exchange struct {
	stream   *stream
	request  *http.Request
	response http.ResponseWriter
	answered bool

	// The rest is under the connection's lock, as an upstream may read and write at once.
	upload, download transfer
	bodyBytes        int
	bodyDone         bool
	// refusal is the status that replaces the upstream's answer when we cut the body short.
	refusal int
}

func (s *stream) beginExchange(w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{stream: s, request: r, response: w, bodyDone: r.ContentLength == 0}
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	c.exchanges = append(c.exchanges, x)
	if s.frames == nil {
		c.headSince = time.Time{}
	}
	return x
}

// finish runs when the upstream returns.
func (x *exchange) finish() {
	c, now := x.stream.conn, time.Now()
	c.mu.Lock()
	held := x.bodyBytes
	x.bodyBytes = 0
	switch {
	case x.stream.frames != nil:
		c.exchanges = slices.DeleteFunc(c.exchanges, func(other *exchange) bool { return other == x })
		c.idleSince = now
	// HTTP/1 still has to drain the body and flush the response. responseSent ends that.
	case x.bodyDone:
		x.download.begin(now)
	default:
		x.upload.begin(now)
	}
	c.mu.Unlock()
	if held > 0 {
		c.server.Guard.FreeBody(&c.slot, held)
	}
}

func (c *conn) responseSent() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.exchanges)
	c.exchanges, c.idleSince = c.exchanges[:0], time.Now()
}

// timed runs one read or write with the watchdog looking on.
func (x *exchange) timed(t *transfer, timeout time.Duration, move func() (int, error)) (int, error) {
	c := x.stream.conn
	c.mu.Lock()
	t.begin(time.Now())
	c.mu.Unlock()
	n, err := move()
	c.mu.Lock()
	t.end(time.Now(), n, c.slot.Limits().MinBytesPerSecond, timeout)
	c.mu.Unlock()
	return n, err
}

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
			x.stream.conn.applyVerdict(verdict, status)
		}
	}
	x.response.WriteHeader(status)
}

func (x *exchange) refused() int {
	x.stream.conn.mu.Lock()
	defer x.stream.conn.mu.Unlock()
	return x.refusal
}

func (x *exchange) Write(p []byte) (written int, err error) {
	x.WriteHeader(http.StatusOK)
	if x.refused() != 0 {
		return len(p), nil
	}
	for piece := range slices.Chunk(p, writePiece) {
		n, err := x.timed(&x.download, x.stream.conn.slot.Limits().WriteTimeout, func() (int, error) { return x.response.Write(piece) })
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// FlushError is how http.ResponseController flushes.
func (x *exchange) FlushError() error {
	x.WriteHeader(http.StatusOK)
	_, err := x.timed(&x.download, x.stream.conn.slot.Limits().WriteTimeout, func() (int, error) {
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

// requestBody is an exchange in its role as the body that the upstream reads.
type requestBody exchange

func (b *requestBody) Read(p []byte) (int, error) {
	x, c := (*exchange)(b), b.stream.conn
	l := c.slot.Limits()
	n, err := x.timed(&x.upload, l.BodyTimeout, func() (int, error) { return x.request.Body.Read(p) })
	if errors.Is(err, io.EOF) {
		delete(x.request.Trailer, verdictHeader)
	}
	// Bytes are charged as they arrive, so declaring a large body reserves nothing.
	fits := n == 0 || c.server.Guard.HoldBody(&c.slot, n)
	if !fits && !c.ended.Load() {
		c.server.Counters.OverBudget.Add(1)
		c.record(time.Now(), journal.Refused, "body-budget")
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if !fits {
		x.refusal = http.StatusServiceUnavailable
		return 0, errOverBudget
	}
	x.bodyBytes += n
	x.bodyDone = err != nil
	if l.MaxBodyBytes > 0 && x.bodyBytes > l.MaxBodyBytes {
		x.refusal = http.StatusRequestEntityTooLarge
		return 0, &http.MaxBytesError{Limit: int64(l.MaxBodyBytes)}
	}
	return n, err
}

// Close leaves the rest of the body to net/http, which drains it under the watchdog's eye.
func (b *requestBody) Close() error { return nil }
