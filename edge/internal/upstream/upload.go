package upstream

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

const (
	// An upstream can answer a moment before we notice that the whole body has gone.
	uploadGrace = 20 * time.Millisecond
	// An upstream that ignores Expect gets the body after this long.
	continueWait = time.Second
)

func (x *exchange) startUpload() {
	l, r := x.link, x.request
	if strings.EqualFold(r.Header.Get("Expect"), "100-continue") {
		x.wanted = make(chan bool, 1)
	}
	if l.waitUntil(time.Time{}); IsGRPC(r.Header) {
		l.waitUntil(time.Now().Add(grpcStreamWait))
	}
	l.writeTimeout = x.proxy.config.Timeout
	x.proxy.writeHead(l.out, r)
	// The response may begin, or end, while the body is on its way.
	x.uploaded = make(chan error, 1)
	go func() { x.uploaded <- x.sent(x.upload()) }()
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
	var buffer copyBuffer
	defer buffer.release()
	for left := r.ContentLength; ; {
		data, err := buffer.read(r.Body)
		ended := errors.Is(err, io.EOF)
		if left -= int64(len(data)); err != nil && !ended || r.ContentLength > 0 && (left < 0 || ended && left > 0) {
			return errUpload
		}
		if r.ContentLength > 0 {
			_, _ = out.Write(data) // Flush has the error.
		} else if message.WriteChunk(out, data); ended {
			message.EndChunks(out, slices.DeleteFunc(r.Trailer, func(f message.Field) bool { return namesTheClient(f.Name) || !httpguts.ValidTrailerHeader(f.Name) }))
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
