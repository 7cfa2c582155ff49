// Package web serves HTTPS on admitted connections: it runs TLS and HTTP/1.1, 2 and 3,
// tells the listener what each connection is waiting for, and reports what each client does.
package web

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/quic-go/quic-go"

	"github.com/hv-edge/hv-edge/edge/internal/accesslog"
	"github.com/hv-edge/hv-edge/edge/internal/fair"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/listener"
	"github.com/hv-edge/hv-edge/edge/internal/pass"
	"github.com/hv-edge/hv-edge/edge/internal/rawio"
	"github.com/hv-edge/hv-edge/edge/internal/rules"
	"github.com/hv-edge/hv-edge/edge/internal/sites"
	"github.com/hv-edge/hv-edge/edge/internal/upstream"
)

const shutdownGrace = 3 * time.Second

// Config is what a Server works with.
type Config struct {
	*listener.Listener
	// Ports that have a UDP socket serve HTTP/3 too. The plain ones come last.
	Ports     []listener.Port
	Datagrams *guard.Datagrams
	Sites     *sites.Table
	Book      *rules.Book
	AccessLog *accesslog.Log
	Passes    *pass.Office
	// Lane begins our QUIC connection ids. With ResetKey, a later server tells
	// clients that their connections are gone, which they would else take long to notice.
	Lane     byte
	ResetKey quic.StatelessResetKey

	// ProxyProtocol and ForwardedFor are the ways in which trusted proxies name their clients.
	ProxyProtocol, ForwardedFor bool
	// OnFlow is told when a QUIC flow is proven, and when it ends.
	OnFlow func(flow guard.Flow, proven bool)
}

// Server is safe for concurrent use.
type Server struct {
	Config

	service, plainService listener.Service
	rules                 rules.Rules
	quic                  []*quicListener
	tls                   *tls.Config
	// base is what the context of every request begins as.
	base context.Context
	// handler is the default upstream. proxy is the same, if it is one.
	handler    http.Handler
	proxy      *upstream.Proxy
	handedOver atomic.Bool

	poller                         *rawio.Poller
	backlog                        backlog
	tasks                          sync.WaitGroup
	handshakes                     handshakes
	acme                           acmeGate
	pressure                       pressure
	signatures                     signatures
	socketHolders                  fair.Holders
	flowsMu                        sync.Mutex
	panics                         rate.Sometimes
	unknownVerdict, unreadableTerm sync.Once
}

// New returns a server, which closes the ports when it is closed or if New fails.
func New(cfg Config) (*Server, error) {
	s := &Server{
		Config: cfg, rules: rules.Rules{Guard: cfg.Guard, Journal: cfg.Journal, Book: cfg.Book},
		// Only under an http.Server does a reverse proxy abort a response that was cut short.
		base:       context.WithValue(context.Background(), http.ServerContextKey, new(http.Server)),
		panics:     rate.Sometimes{Interval: cfg.Limits.Host().LogEvery},
		handshakes: handshakes{bySource: map[netip.Prefix]int{}, starts: rate.NewLimiter(unprovenPerSecond, unprovenPerSecond)},
	}
	s.service = listener.Service{Name: "https", ProxyProtocol: cfg.ProxyProtocol, Screen: s.screenForValidator, Serve: s.serveTCP}
	s.signatures.init()
	s.plainService = listener.Service{Name: "http", ProxyProtocol: cfg.ProxyProtocol, Serve: s.servePlain}
	s.tls = &tls.Config{
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return s.Sites.Certificate(sites.Asked(hello.ServerName, listener.Endpoint(hello.Conn.LocalAddr()).Addr())), nil
		},
		GetConfigForClient: s.noteHello,
		MinVersion:         tls.VersionTLS12,
		NextProtos:         []string{http2, http1},
	}
	var err error
	if s.poller, err = rawio.NewPoller(); err == nil {
		s.backlog.poller, err = rawio.NewPoller()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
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

// Serve feeds handler until ctx ends, and then gives requests in flight a moment
// to finish. A proxy keeps no body in memory, and so is not held to the body budget.
func (s *Server) Serve(ctx context.Context, handler http.Handler) {
	s.handler = handler
	s.proxy, _ = handler.(*upstream.Proxy)
	// On a host with services alone, these would only wake the process.
	if len(s.Ports) > 0 {
		s.tasks.Go(func() { s.watchPressure(ctx) })
		s.tasks.Go(func() { s.paceHandshakes(ctx) })
	}
	var accepting sync.WaitGroup
	for _, port := range s.Ports {
		service := &s.service
		if port.Plain {
			service = &s.plainService
		}
		accepting.Go(func() { s.Accept(port.TCP, service) })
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
	for _, c := range s.Conns() {
		if c, ours := c.Session.(*conn); ours {
			c.retire(true)
		}
	}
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
	s.poller.Close()
	s.backlog.poller.Close()
	for _, l := range s.quic {
		l.transport.Close()
	}
	for _, port := range s.Ports {
		port.Close()
	}
}
