// Package front takes connections from accept to the upstream handler: it asks
// the guard, runs TLS and HTTP, keeps the watchdog, and reports what each client does.
package front

import (
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/datagram"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/journal"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
	"github.com/hv-edge/hv-edge/edge/internal/path"
)

const (
	shutdownGrace = 3 * time.Second
	// What an HTTP/2 client may send ahead of the upstream's reading.
	receiveWindow = 256 << 10
	largestFrame  = 16 << 10
)

// Config is what a Server works with.
type Config struct {
	Limits       *limits.Live
	Guard        *guard.Guard
	Datagrams    *datagram.Guard
	Journal      *journal.Journal
	Certificates Certificates
	Logger       *slog.Logger

	HTTP3 bool
	// ProxyProtocol and ForwardedFor are the ways in which trusted proxies name their clients.
	ProxyProtocol, ForwardedFor bool
	// OnFlow hears when a QUIC flow is proven, and when it ends.
	OnFlow func(flow datagram.Flow, proven bool)
}

// Counters are totals since the server was made.
type Counters struct {
	Requests, Paid, Delayed, Limited, OverBudget atomic.Uint64
	Offences, Waived, Shed                       atomic.Uint64
	Retries, HandshakesRefused, ProxyRefused     atomic.Uint64
}

// Server is safe for concurrent use.
type Server struct {
	Config
	Counters Counters

	tcp                      []*net.TCPListener
	quic                     []*quicListener
	tls                      *tls.Config
	http1, http2             *handoff
	http1Server, http2Server *http.Server
	upstream                 http.Handler
	upstreamStreams          bool

	tasks        sync.WaitGroup
	stopping     atomic.Bool
	pulse        pulse
	shedder      shedder
	handshakes   handshakes
	lobby        lobby
	proxyHeaders *semaphore.Weighted
	acceptLog    rate.Sometimes
	flowsMu      sync.Mutex

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// New returns a server that has no listeners yet.
func New(cfg Config) *Server {
	s := &Server{
		Config: cfg,
		http1:  newHandoff(), http2: newHandoff(),
		handshakes:   handshakes{bySource: map[netip.Prefix]int{}, starts: rate.NewLimiter(unprovenPerSecond, unprovenPerSecond)},
		proxyHeaders: semaphore.NewWeighted(int64(cfg.Limits.Host().ProxyHeaders)),
		acceptLog:    rate.Sometimes{Interval: cfg.Limits.Host().LogEvery},
		conns:        map[*conn]struct{}{},
	}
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
	return s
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
	s.tasks.Go(func() { s.watch(ctx) })
	var accepting sync.WaitGroup
	for _, l := range s.tcp {
		accepting.Go(func() { s.acceptTCP(l) })
	}
	for _, l := range s.quic {
		accepting.Go(l.accept)
	}

	<-ctx.Done()
	s.stopping.Store(true)
	s.stopAccepting()
	accepting.Wait()
	s.drain(context.WithoutCancel(ctx))
	for _, c := range s.snapshot() {
		c.end(s.Guard.Undo, false)
	}
	// This is for the last packets of QUIC connections, which closing the socket would lose.
	for deadline := time.Now().Add(time.Second); s.Datagrams.Usage().Flows > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	s.Close()
	s.tasks.Wait()
}

// drain returns when no request is in flight, or the grace is over.
func (s *Server) drain(ctx context.Context) {
	grace, cancel := context.WithTimeout(ctx, shutdownGrace)
	defer cancel()
	// This announces the end to clients. Whatever outlasts it is closed by the caller.
	s.tasks.Go(func() { _ = s.http1Server.Shutdown(grace) })
	s.tasks.Go(func() { _ = s.http2Server.Shutdown(grace) })
	busy := func(c *conn) bool { return c.idleFor(time.Now()) < watchEvery }
	for grace.Err() == nil && slices.ContainsFunc(s.snapshot(), busy) {
		time.Sleep(watchEvery / 10)
	}
}

func (s *Server) newConn() *conn { return &conn{party: party{server: s}} }

// CloseBarred ends the connections and forwarded requests of every source that is now banned.
func (s *Server) CloseBarred() {
	const why = "source is banned"
	now := time.Now()
	for _, c := range s.snapshot() {
		if q, overQUIC := c.link.(*quicLink); s.Guard.Evicts(now, &c.slot) || overQUIC && q.movedToBarred(now) {
			c.cut(now, why)
		}
		for _, x := range c.forwarded() {
			if s.Guard.Evicts(now, &x.who.slot) && !x.ending(now) {
				x.abort(now, why)
			}
		}
	}
}

// Reports describes the connections whose peers are wanted.
func (s *Server) Reports(wanted func(netip.Addr) bool) (reports []path.Report) {
	for _, c := range s.snapshot() {
		if wanted(c.slot.Addr()) {
			reports = append(reports, c.report())
		}
	}
	return reports
}

func (s *Server) snapshot() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]*conn, 0, len(s.conns)), maps.Keys(s.conns))
}
