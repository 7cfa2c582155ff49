package rpc

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"

	"golang.org/x/net/http2"
)

func (t *trust) openTCP(ctx context.Context, to netip.AddrPort) (*session, error) {
	conn, meter, err := t.connect(ctx, to, "h2", "http/1.1")
	if err != nil {
		return nil, err
	}
	if conn.ConnectionState().NegotiatedProtocol != "h2" {
		s := t.serial(conn, to)
		s.meter = meter
		return s, nil
	}
	streams, err := (&http2.Transport{DisableCompression: true, MaxHeaderListSize: maxHeaderBytes, StrictMaxConcurrentStreams: true}).NewClientConn(conn) //nolint:staticcheck // net/http cannot send a PING on demand
	if err != nil {
		conn.Close()
		return nil, err
	}
	meter.Ping = streams.Ping
	return &session{RoundTripper: streams, meter: meter, usable: streams.CanTakeNewRequest, close: func() { streams.Close() }}, nil
}

// serial speaks HTTP/1.1, on the given connection and on more as needed.
func (t *trust) serial(first *tls.Conn, to netip.AddrPort) *session {
	var unused atomic.Pointer[tls.Conn]
	unused.Store(first)
	transport := &http.Transport{
		DisableCompression:     true,
		MaxConnsPerHost:        4, // stock servers refuse a fifth
		IdleConnTimeout:        idleTime,
		MaxResponseHeaderBytes: maxHeaderBytes,
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			if conn := unused.Swap(nil); conn != nil {
				return conn, nil
			}
			conn, _, err := t.connect(ctx, to, "http/1.1")
			if err != nil {
				return nil, err
			}
			return conn, nil
		},
	}
	return &session{RoundTripper: transport, usable: func() bool { return true }, close: func() {
		transport.CloseIdleConnections()
		first.Close()
	}}
}
