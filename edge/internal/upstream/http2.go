package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

// Whether an upstream speaks HTTP/2 is asked again after this long.
const askAgainAfter = 10 * time.Second

// multiplexer sends requests over HTTP/2.
type multiplexer struct {
	dial      dialFunc
	transport *http.Transport

	mu      sync.Mutex
	spoken  bool
	askedAt time.Time
}

func newMultiplexer(dial dialFunc, timeout time.Duration) *multiplexer {
	// dial has done any TLS.
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	return &multiplexer{dial: dial, transport: &http.Transport{
		Protocols: protocols, DisableCompression: true,
		ResponseHeaderTimeout: timeout, IdleConnTimeout: poolIdleTimeout, MaxResponseHeaderBytes: longestHead,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 256 << 10},
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := dial(ctx)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", errUnreachable, err)
			}
			return conn, nil
		},
	}}
}

// isSpoken finds out with a connection of its own, because a call's body cannot be sent twice.
func (m *multiplexer) isSpoken() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.spoken || time.Since(m.askedAt) < askAgainAfter {
		return m.spoken
	}
	ctx, cancel := context.WithTimeout(context.Background(), grpcStreamWait)
	defer cancel()
	conn, err := m.dial(ctx)
	if err != nil {
		// Those who have waited for this answer need not each try for themselves.
		m.askedAt = time.Now().Add(time.Second/10 - askAgainAfter)
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_, _ = io.WriteString(conn, http2.ClientPreface) // The read fails too.
	_ = http2.NewFramer(conn, nil).WriteSettings()
	first, err := http2.ReadFrameHeader(conn)
	m.spoken, m.askedAt = err == nil && first.Type == http2.FrameSettings, time.Now()
	return m.spoken
}

func (m *multiplexer) doubt() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spoken, m.askedAt = false, time.Time{}
}

// usesHTTP2 leaves a WebSocket to HTTP/1.1.
func (p *Proxy) usesHTTP2(r *message.Request) bool {
	return upgrade(r.Header) == "" && (p.config.URL.Scheme == "h2c" || IsGRPC(r.Header) && p.http2.isSpoken())
}

func (p *Proxy) forwardHTTP2(c Client, r *message.Request) error {
	began, host := time.Now(), cmp.Or(r.Host, p.host)
	body := &upload{Reader: r.Body}
	out := (&http.Request{
		// One host in the URL keeps every name on one connection. Opaque keeps the target's bytes.
		Method: r.Method, URL: &url.URL{Scheme: "http", Host: "upstream", Opaque: "//" + host + p.target(r)}, Host: host,
		Header: http.Header{}, ContentLength: r.ContentLength,
	}).WithContext(c.Context())
	if r.ContentLength != 0 {
		out.Body = body
	}
	eachHeader(r, out.Header.Add)
	// Without the key, the transport would name itself.
	out.Header.Set("User-Agent", out.Header.Get("User-Agent"))
	delete(out.Header, "Expect")
	response, err := p.http2.transport.RoundTrip(out)
	if late, ok := errors.AsType[net.Error](err); err != nil && body.failed.Load() {
		return errUpload
	} else if ok && late.Timeout() && !errors.Is(err, errUnreachable) {
		return errTimeout
	} else if err != nil {
		if _, ofOneStream := errors.AsType[http2.StreamError](err); !ofOneStream && c.Context().Err() == nil {
			p.http2.doubt()
		}
		return err
	}
	defer response.Body.Close()
	p.health.answered(time.Now(), response.StatusCode, began)
	answer := &message.Response{Status: response.StatusCode}
	answer.Header.AddMap(response.Header)
	answer.Body = trailedBody{response.Body, &response.Trailer, &answer.Trailer}
	// A gRPC error is a head alone, and must stay one frame.
	if response.ContentLength != 0 {
		answer.Body = flushedBefore{answer.Body, c}
	}
	p.relay(c, answer)
	return nil
}

// upload notes whether the client's body failed, which is no fault of the upstream's.
type upload struct {
	io.Reader
	failed atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		u.failed.Store(true)
	}
	return n, err
}

func (*upload) Close() error { return nil }

// flushedBefore gives the client what has come, before it waits for more.
type flushedBefore struct {
	io.Reader
	client Client
}

func (f flushedBefore) Read(p []byte) (int, error) {
	f.client.Flush()
	return f.Reader.Read(p)
}
