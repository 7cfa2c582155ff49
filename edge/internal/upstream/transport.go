package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	longestHead = 1 << 20
	// An upstream can answer a moment before we notice that the whole body has gone.
	uploadGrace = 20 * time.Millisecond
)

var errTimeout = errors.New("no response in time")

// transport makes each request on its caller's goroutine. An http.Transport passes
// it through two more, which costs a quarter of the proxy's speed.
type transport struct {
	dial    dialFunc
	timeout time.Duration
	// room counts the links in use. We dial only when none is idle, so it bounds those too.
	room *semaphore.Weighted
	pool pool
}

// exchange is one request on one link. It is also the response's body.
type exchange struct {
	transport *transport
	link      *link
	// detach stops the request's context from closing the link, unless it has.
	detach func() bool
	// uploaded is nil without a request body.
	uploaded chan error

	// mu orders the end of an upload, which starts the timeout, and the response, which ends it.
	mu       sync.Mutex
	answered bool

	body                    io.Reader
	reusable, ended, closed bool
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := t.room.Acquire(r.Context(), 1); err != nil {
		return nil, err
	}
	response, err := t.try(r)
	if err != nil {
		t.room.Release(1)
	}
	return response, err
}

func (t *transport) try(r *http.Request) (*http.Response, error) {
	if l := t.pool.take(); l != nil {
		response, err := t.ask(l, r)
		// The upstream may have closed the link just as we used it.
		if unanswered := l.readable == longestHead; err == nil || !unanswered || errors.Is(err, errTimeout) || !repeatable(r) {
			return response, err
		}
	}
	l, err := t.dial.open(r.Context())
	if err != nil {
		return nil, err
	}
	l.writeTimeout = t.timeout
	return t.ask(l, r)
}

func repeatable(r *http.Request) bool {
	return r.Body == nil && (r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions)
}

func (t *transport) ask(l *link, r *http.Request) (*http.Response, error) {
	x := &exchange{transport: t, link: l, detach: context.AfterFunc(r.Context(), l.close)}
	l.readable = longestHead
	var err error
	if r.Body == nil {
		err = x.send(r)
	} else {
		// The response may begin, or end, while the body is on its way.
		x.uploaded = make(chan error, 1)
		go func() { x.uploaded <- x.send(r) }()
	}
	var response *http.Response
	if err == nil {
		response, err = x.receive(r)
	}
	if err != nil {
		x.detach()
		l.close()
		return nil, err
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		// Tunnels can last for days, and must not keep requests waiting.
		t.room.Release(1)
		response.Body = tunnel{l}
		return response, nil
	}
	x.reusable, x.ended = !response.Close, response.Body == http.NoBody
	x.body, response.Body = response.Body, x
	return response, nil
}

func (x *exchange) send(r *http.Request) error {
	l := x.link
	err := r.Write(l.out)
	if err == nil {
		err = l.out.Flush()
	}
	// An upstream that stopped reading may have said why. But if the body failed, it waits for the rest.
	if err != nil && l.writeErr == nil {
		l.close()
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case errors.Is(l.writeErr, os.ErrDeadlineExceeded):
		l.waitUntil(time.Now())
	case !x.answered && x.transport.timeout > 0:
		l.waitUntil(time.Now().Add(x.transport.timeout))
	}
	return err
}

// receive passes interim responses on, and returns the final one.
func (x *exchange) receive(r *http.Request) (*http.Response, error) {
	for {
		response, err := http.ReadResponse(x.link.in, r)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, errTimeout
		case err != nil:
			return nil, err
		case response.StatusCode < http.StatusContinue:
			return nil, fmt.Errorf("invalid status %d", response.StatusCode)
		case response.StatusCode == http.StatusSwitchingProtocols && (r.Header.Get("Upgrade") == "" || !x.sentWhole()):
			return nil, errors.New("a switch of protocols that was not asked for, or in mid-upload")
		case response.StatusCode < http.StatusOK && response.StatusCode != http.StatusSwitchingProtocols:
			// ReverseProxy has set this hook.
			if err := httptrace.ContextClientTrace(r.Context()).Got1xxResponse(response.StatusCode, textproto.MIMEHeader(response.Header)); err != nil {
				return nil, err
			}
			continue
		}
		x.mu.Lock()
		x.answered, x.link.readable = true, math.MaxInt64
		x.link.waitUntil(time.Time{})
		x.mu.Unlock()
		return response, nil
	}
}

func (x *exchange) Read(p []byte) (int, error) {
	n, err := x.body.Read(p)
	x.ended = err == io.EOF
	return n, err
}

// Close keeps the link only if both the request and the response went through it whole.
func (x *exchange) Close() error {
	if x.closed {
		return nil
	}
	x.closed, x.body = true, http.NoBody
	if x.detach() && x.reusable && x.ended && x.sentWhole() {
		x.transport.pool.put(x.link)
	} else {
		x.link.close()
	}
	x.transport.room.Release(1)
	return nil
}

func (x *exchange) sentWhole() bool {
	if x.uploaded == nil {
		return true
	}
	select {
	case err := <-x.uploaded:
		return err == nil
	case <-time.After(uploadGrace):
		return false
	}
}

// tunnel is a link that has switched protocols.
type tunnel struct{ link *link }

func (t tunnel) Read(p []byte) (int, error)  { return t.link.in.Read(p) }
func (t tunnel) Write(p []byte) (int, error) { return t.link.Write(p) }
func (t tunnel) Close() error                { return t.link.conn.Close() }

// CloseWrite passes on the client's half-close.
func (t tunnel) CloseWrite() error { return t.link.conn.(interface{ CloseWrite() error }).CloseWrite() }
