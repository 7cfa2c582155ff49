package upstream

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

// ServeHTTP is Forward for a request that another server, or a handler in front, has made.
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &handlerClient{ResponseWriter: w, ctx: r.Context()}
	request := &message.Request{
		Method: r.Method, Target: message.Target(r.URL), Host: r.Host, ContentLength: r.ContentLength, RemoteAddr: r.RemoteAddr, Plain: r.TLS == nil,
	}
	// These would rewrite the request's first lines.
	if !httpguts.ValidHeaderFieldName(r.Method) || r.URL.Opaque != "" || strings.Contains(r.URL.RawPath, " ") ||
		strings.ContainsFunc(request.Target+r.Host+r.RemoteAddr, func(c rune) bool { return c <= ' ' }) {
		refuse(c, http.StatusBadRequest)
		return
	}
	request.Header.AddMap(r.Header)
	request.Body = trailedBody{r.Body, &r.Trailer, &request.Trailer}
	p.Forward(c, request)
}

// trailedBody is a body from net/http, whose trailers it converts at the end.
type trailedBody struct {
	io.Reader
	from *http.Header
	to   *message.Header
}

func (b trailedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if errors.Is(err, io.EOF) && *b.to == nil {
		b.to.AddMap(*b.from)
	}
	return n, err
}

// handlerClient is a ResponseWriter as a Client.
type handlerClient struct {
	http.ResponseWriter
	ctx  context.Context
	stop func() bool
}

func (c *handlerClient) WriteHead(status int, header message.Header) {
	to := c.Header()
	// Without the key, a server guesses a type.
	to["Content-Type"] = nil
	for _, f := range header {
		to.Del(f.Name)
	}
	header.CopyTo(to)
	if c.WriteHeader(status); status < http.StatusOK {
		clear(to)
	}
}

func (c *handlerClient) Flush() { _ = http.NewResponseController(c.ResponseWriter).Flush() } // The next write fails too.

func (c *handlerClient) SetTrailer(trailer message.Header) {
	// A response that is still held back would be given a length, and lose its trailers.
	c.Flush()
	for _, f := range trailer {
		key := http.TrailerPrefix + http.CanonicalHeaderKey(f.Name)
		c.Header()[key] = append(c.Header()[key], f.Value)
	}
}

// Reset panics only under a server, which recovers.
func (c *handlerClient) Reset() {
	if c.ctx.Value(http.ServerContextKey) != nil {
		panic(http.ErrAbortHandler)
	}
}

func (c *handlerClient) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(c.ResponseWriter).Hijack()
}

func (c *handlerClient) Context() context.Context { return c.ctx }

func (c *handlerClient) CloseOnCancel(link io.Closer) {
	c.stop = context.AfterFunc(c.ctx, func() { link.Close() })
}

// MarkOwn does nothing, since a ResponseWriter has no use for it.
func (c *handlerClient) MarkOwn() {}

func (c *handlerClient) KeepOpen() bool { return c.stop() }

func (c *handlerClient) MakeRoom() bool {
	sharer, shares := c.ResponseWriter.(Sharer)
	return !shares || sharer.MakeRoom()
}

func (c *handlerClient) TookSocket() {
	if sharer, shares := c.ResponseWriter.(Sharer); shares {
		sharer.TookSocket()
	}
}
