package rpc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/rank"
)

// Transport carries one request envelope to a server and brings back the
// response envelope, which may be up to limit bytes, and whether PaceHeader came with it.
type Transport interface {
	Exchange(ctx context.Context, to netip.AddrPort, request []byte, limit int) (response []byte, lenient bool, err error)
}

// A response with PaceHeader set to PaceFree comes from a server that does not
// score its callers as stock servers do.
const (
	PaceHeader = "Hv-Pace"
	PaceFree   = "free"
)

// StatusError is an HTTP answer that carries no envelope.
type StatusError int

func (e StatusError) Error() string {
	return fmt.Sprintf("server answered HTTP %d %s", int(e), http.StatusText(int(e)))
}

// DialFunc opens a connection, like net.Dialer.DialContext.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// HTTPS is the Transport of the real network. It uses no proxy and follows no
// redirect. It reports to the rank.Watch in a request's context.
type HTTPS struct {
	trust *trust
	quic  *quicDialer // nil unless HTTP/3 is preferred
	pool  pool
}

// NewHTTPS returns a transport that connects with dial, or directly if that is nil.
func NewHTTPS(dial DialFunc) *HTTPS {
	if dial == nil {
		dial = (&net.Dialer{Timeout: 10 * time.Second}).DialContext
	}
	h := &HTTPS{trust: &trust{dial: dial, until: map[string]time.Time{}}}
	h.pool = pool{open: h.open, links: map[netip.AddrPort]*link{}}
	return h
}

func (h *HTTPS) open(ctx context.Context, to netip.AddrPort) (*session, error) {
	if h.quic != nil {
		if s, ok := h.quic.open(ctx, to, h.trust.config(to, "h3")); ok {
			return s, nil
		}
	}
	return h.trust.openTCP(ctx, to)
}

// Exchange posts the request.
func (h *HTTPS) Exchange(ctx context.Context, to netip.AddrPort, request []byte, limit int) ([]byte, bool, error) {
	for {
		l, reused, err := h.pool.take(ctx, to)
		if err != nil {
			return nil, false, err
		}
		body, header, err := l.post(ctx, to, request, limit)
		h.pool.release(l)
		// The server had closed the connection, and has not seen the request.
		if reused && errors.Is(err, errSpent) {
			continue
		}
		if h.quic != nil && header != nil && l.quicRTT == nil {
			h.quic.heardOverTCP(to, header)
		}
		return body, header.Get(PaceHeader) == PaceFree, err
	}
}

func (s *session) post(ctx context.Context, to netip.AddrPort, request []byte, limit int) ([]byte, http.Header, error) {
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+to.String()+"/", bytes.NewReader(request))
	if err != nil {
		return nil, nil, err
	}
	if !s.usable() {
		return nil, nil, errSpent
	}
	watch := rank.WatchFrom(ctx)
	watch.Note(func(t *rank.Transfer) { t.Sent = time.Now() })
	if s.meter != nil {
		defer s.meter.Follow(watch)()
	}
	response, err := s.RoundTrip(post)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	watch.Note(func(t *rank.Transfer) {
		t.First, t.Advertised, t.Protocol = time.Now(), int(min(max(0, response.ContentLength), int64(limit))), response.Proto
	})
	if s.quicRTT != nil && watch.Heard != nil {
		watch.Heard(rank.Echo{Sent: time.Now(), RTT: s.quicRTT()})
	}
	body, err := readBody(response, limit, watch)
	return body, response.Header, err
}

func readBody(response *http.Response, limit int, progress io.Writer) ([]byte, error) {
	if response.StatusCode != http.StatusOK {
		return nil, StatusError(response.StatusCode)
	}
	body, err := io.ReadAll(io.TeeReader(io.LimitReader(response.Body, int64(limit)+1), progress))
	if err != nil {
		return nil, fmt.Errorf("reading the response: %w", err)
	}
	if len(body) > limit {
		return nil, fmt.Errorf("response is over the limit of %d bytes", limit)
	}
	return body, nil
}

// Close closes every connection. A later exchange opens a new one.
func (h *HTTPS) Close() {
	h.pool.close()
	if h.quic != nil {
		h.quic.close()
	}
}
