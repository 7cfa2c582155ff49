// Package web serves HTTPS on admitted connections: it runs TLS and HTTP/1.1, 2 and 3,
// tells the listener what each connection is waiting for, and reports what each client does.
package web

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
)

const (
	shutdownGrace = 3 * time.Second
	// What an HTTP/2 client may send ahead of the upstream's reading.
	receiveWindow = 256 << 10
	largestFrame  = 16 << 10
)

// Config is what a Server works with.
type Config struct {
	*listener.Listener
	// Ports that have a UDP socket serve HTTP/3 too.
	Ports        []listener.Port
	Datagrams    *guard.Datagrams
	Certificates Certificates

	// ProxyProtocol and ForwardedFor are the ways in which trusted proxies name their clients.
	ProxyProtocol, ForwardedFor bool
	// OnFlow is told when a QUIC flow is proven, and when it ends.
	OnFlow func(flow guard.Flow, proven bool)
}

// Server is safe for concurrent use.
type Server struct {
	Config

	service                  listener.Service
	rules                    rules.Rules
	quic                     []*quicListener
	tls                      *tls.Config
	http1, http2             *handoff
	http1Server, http2Server *http.Server
	upstream                 http.Handler
	upstreamStreams          bool

	tasks      sync.WaitGroup
	handshakes handshakes
	acme       acmeGate
	flowsMu    sync.Mutex
}

// New returns a server, which closes the ports when it is closed or if New fails.
func New(cfg Config) (*Server, error) {
	s := &Server{
		Config: cfg, rules: rules.Rules{Guard: cfg.Guard, Journal: cfg.Journal},
		http1: newHandoff(), http2: newHandoff(),
		handshakes: handshakes{bySource: map[netip.Prefix]int{}, starts: rate.NewLimiter(unprovenPerSecond, unprovenPerSecond)},
	}
	s.service = listener.Service{Name: "https", ProxyProtocol: cfg.ProxyProtocol, Screen: s.screenForValidator, Serve: s.serveTCP}
	s.tls = &tls.Config{
		GetCertificate:     func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.Certificates.Current(), nil },
		GetConfigForClient: s.noteHello,
		MinVersion:         tls.VersionTLS12,
		NextProtos:         []string{http2, http1},
	}
	s.http1Server, s.http2Server = s.httpServer(), s.httpServer()
	s.http1Server.Protocols.SetHTTP1(true)
	s.http1Server.ConnState = func(nc net.Conn, state http.ConnState) {
		if state == http.StateIdle {
			nc.(*stream).conn.responseSent()
		}
	}
	// TLS ends below net/http, which therefore sees HTTP/2 as unencrypted.
	s.http2Server.Protocols.SetUnencryptedHTTP2(true)
	for _, port := range cfg.Ports {
		if port.UDP == nil {
			continue
		}
		l, err := s.listenQUIC(port)
		if err != nil {
			s.Close()
			return nil, err
		}
		s.quic = append(s.quic, l)
	}
	return s, nil
}

func (s *Server) httpServer() *http.Server {
	return &http.Server{
		Handler:                      http.HandlerFunc(s.serveHTTP),
		Protocols:                    new(http.Protocols),
		MaxHeaderBytes:               s.Limits.Host().HeaderBytes,
		DisableGeneralOptionsHandler: true,
		// Clients decide how much net/http complains, and the journal has what matters.
		ErrorLog: slog.NewLogLogger(s.Logger.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, nc net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, nc.(*stream).conn)
		},
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          s.Limits.Host().Streams,
			MaxReadFrameSize:              largestFrame,
			MaxReceiveBufferPerConnection: receiveWindow,
			MaxReceiveBufferPerStream:     receiveWindow,
		},
	}
}

// Serve feeds upstream until ctx ends, and then gives requests in flight a moment
// to finish. An upstream that streams keeps no body in memory, and so is not
// held to the body budget.
func (s *Server) Serve(ctx context.Context, upstream http.Handler, streams bool) {
	s.upstream, s.upstreamStreams = upstream, streams
	// Serve fails only when its listener does, and a handoff only once it is closed.
	s.tasks.Go(func() { _ = s.http1Server.Serve(s.http1) })
	s.tasks.Go(func() { _ = s.http2Server.Serve(s.http2) })
	var accepting sync.WaitGroup
	for _, port := range s.Ports {
		accepting.Go(func() { s.Accept(port.TCP, &s.service) })
	}
	for _, l := range s.quic {
		accepting.Go(l.accept)
	}

	<-ctx.Done()
	s.Stop()
	s.stopAccepting()
	accepting.Wait()
	s.acme.close()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	// This announces the end to clients. Drain closes whatever outlasts it.
	s.tasks.Go(func() { _ = s.http1Server.Shutdown(grace) })
	s.tasks.Go(func() { _ = s.http2Server.Shutdown(grace) })
	s.Drain(grace)
	// This is for the last packets of QUIC connections, which closing the socket would lose.
	for deadline := time.Now().Add(time.Second); s.Datagrams.Usage().Flows > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	s.Close()
	s.tasks.Wait()
}

func (s *Server) stopAccepting() {
	for _, port := range s.Ports {
		port.TCP.Close()
	}
	for _, l := range s.quic {
		l.listener.Close()
	}
}

// Close releases the ports of a server that is not serving.
func (s *Server) Close() {
	for _, l := range s.quic {
		l.transport.Close()
	}
	for _, port := range s.Ports {
		port.Close()
	}
}
