package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

const (
	longestHead = 1 << 20
	mostInterim = 16
	// An upstream can answer a moment before we notice that the whole body has gone.
	uploadGrace = 20 * time.Millisecond
	// An upstream that ignores Expect gets the body after this long.
	continueWait = time.Second
)

var (
	errTimeout = errors.New("no response in time")
	errUpload  = errors.New("the client's upload failed")
)

// exchange is one request on one link.
type exchange struct {
	proxy    *Proxy
	link     *link
	w        http.ResponseWriter
	request  *http.Request
	response *http.Response
	// detach stops the request's context from closing the link, unless it has.
	detach func() bool
	// uploaded is nil without a request body.
	uploaded chan error
	// wanted says whether the upstream wants a body that the client holds back until asked.
	wanted chan bool
	// relayed is set once the whole response has been read.
	relayed bool

	// mu orders the end of an upload, which starts the timeout, and the response, which ends it.
	mu                     sync.Mutex
	answered, uploadFailed bool
}

// ask returns once the head of the final response has come.
func (p *Proxy) ask(w http.ResponseWriter, r *http.Request) (*exchange, error) {
	repeatable := r.ContentLength == 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions)
	if l := p.pool.take(repeatable); l != nil {
		x, err := p.askOn(l, w, r)
		if err == nil || l.spoke || errors.Is(err, errTimeout) || errors.Is(err, errUpload) || r.Context().Err() != nil {
			return x, err
		}
		// The upstream may have closed the link just as we used it.
		if p.pool.learn(l, false); !repeatable {
			return nil, err
		}
	}
	l, err := p.dial.open(r.Context())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	l.writeTimeout = p.config.Timeout
	return p.askOn(l, w, r)
}

func (p *Proxy) askOn(l *link, w http.ResponseWriter, r *http.Request) (_ *exchange, err error) {
	x := &exchange{proxy: p, link: l, w: w, request: r, detach: context.AfterFunc(r.Context(), l.close)}
	l.spoke = false
	p.writeHead(l.out, r)
	if r.ContentLength == 0 {
		err = x.sent(l.out.Flush())
	} else {
		if strings.EqualFold(r.Header.Get("Expect"), "100-continue") {
			x.wanted = make(chan bool, 1)
		}
		if IsGRPC(r.Header) {
			l.waitUntil(time.Now().Add(grpcStreamWait))
		}
		// The response may begin, or end, while the body is on its way.
		x.uploaded = make(chan error, 1)
		go func() { x.uploaded <- x.sent(x.upload()) }()
	}
	if err == nil {
		err = x.receive()
	}
	x.want(false)
	x.mu.Lock()
	defer x.mu.Unlock()
	if err != nil {
		if x.end(); x.uploadFailed {
			return nil, errUpload
		}
		return nil, err
	}
	x.answered, l.answeredAt = true, time.Now()
	l.waitUntil(time.Time{})
	return x, nil
}

func (x *exchange) want(body bool) {
	select {
	case x.wanted <- body:
	default:
	}
}

func (x *exchange) upload() error {
	out, r := x.link.out, x.request
	if err := out.Flush(); err != nil {
		return err
	}
	if x.wanted != nil {
		select {
		case wanted := <-x.wanted:
			if !wanted {
				return errors.New("the upstream answered without the body")
			}
		case <-time.After(continueWait):
		}
	}
	buffer := spareBuffers.Get().(*copyBuffer)
	defer spareBuffers.Put(buffer)
	for left := r.ContentLength; ; {
		n, err := r.Body.Read(buffer[:])
		ended := errors.Is(err, io.EOF)
		if left -= int64(n); err != nil && !ended || r.ContentLength > 0 && (left < 0 || ended && left > 0) {
			return errUpload
		}
		if r.ContentLength > 0 {
			_, _ = out.Write(buffer[:n]) // Flush has the error.
		} else if message.WriteChunk(out, buffer[:n]); ended {
			trailer := maps.Clone(r.Trailer)
			maps.DeleteFunc(trailer, func(name string, _ []string) bool { return namesTheClient(name) || !httpguts.ValidTrailerHeader(name) })
			message.EndChunks(out, trailer)
		}
		if err := out.Flush(); err != nil || ended {
			return err
		}
	}
}

// sent starts the wait for the response. An upstream that stopped reading may have said why.
func (x *exchange) sent(err error) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch timeout := x.proxy.config.Timeout; {
	case errors.Is(err, errUpload):
		x.uploadFailed = true
		x.link.close()
	case x.answered && errors.Is(err, os.ErrDeadlineExceeded):
		x.link.close()
	case x.answered:
	case errors.Is(err, os.ErrDeadlineExceeded):
		x.link.waitUntil(time.Now())
	case timeout > 0:
		x.link.waitUntil(time.Now().Add(timeout))
	default:
		x.link.waitUntil(time.Time{})
	}
	return err
}

// receive passes interim responses on, until the final one.
func (x *exchange) receive() (err error) {
	for range mostInterim {
		x.response, err = message.ReadResponse(x.link.in, x.request.Method, longestHead) //nolint:bodyclose // The link holds all that it has.
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return errTimeout
		case err != nil && !x.link.spoke:
			return fmt.Errorf("it closed the connection without an answer: %w", err)
		case err != nil || x.response.StatusCode >= http.StatusOK:
			return err
		case x.response.StatusCode == http.StatusSwitchingProtocols:
			if to := upgrade(x.response.Header); to == "" || !strings.EqualFold(to, upgrade(x.request.Header)) || !x.sentWhole() {
				return errors.New("a switch of protocols that was not asked for, or in mid-upload")
			}
			return nil
		case x.response.StatusCode == http.StatusContinue:
			// The client is told when its body is first read.
			x.want(true)
		default:
			x.proxy.copyHeader(x.w.Header(), x.response)
			x.w.WriteHeader(x.response.StatusCode)
			clear(x.w.Header())
		}
	}
	return fmt.Errorf("%d interim responses and no final one", mostInterim)
}

// end keeps the link only if both the request and the response went through it whole.
func (x *exchange) end() {
	if x.link.beforeRead = nil; x.relayed && !x.response.Close && x.sentWhole() && x.detach() {
		x.proxy.pool.put(x.link, x.response.Header.Get("Keep-Alive"))
		return
	}
	x.detach()
	x.link.close()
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
