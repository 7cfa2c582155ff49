// Package front takes connections from accept to the upstream handler: it asks
// the guard, runs TLS and HTTP, keeps the watchdog, and reports what each client does.
package front

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/hv-edge/hv-edge/edge/internal/address"
	"github.com/hv-edge/hv-edge/edge/internal/guard"
	"github.com/hv-edge/hv-edge/edge/internal/journal"
	"github.com/hv-edge/hv-edge/edge/internal/limits"
)

const (
	shutdownGrace = 3 * time.Second
	acceptRetry   = 20 * time.Millisecond
	// What an HTTP/2 client may send ahead of the upstream's reading.
	receiveWindow = 256 << 10
	largestFrame  = 16 << 10
)

// Config is what a Server works with.
type Config struct {
	Host        limits.Host
	Guard       *guard.Guard
	Journal     *journal.Journal
	Certificate *tls.Certificate
	Logger      *slog.Logger
}

// Counters are totals since the server was made.
type Counters struct {
	Requests, Paid, Delayed, Limited, OverBudget, Offences, Shed atomic.Uint64
}

// Server is safe for concurrent use.
type Server struct {
	Config
	Counters Counters

	tls          *tls.Config
	upstream     http.Handler
	http1, http2 *handoff
	shedder      shedder
	acceptLog    rate.Sometimes
	stopping     atomic.Bool

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// New returns a server that is not yet accepting.
func New(cfg Config) *Server {
	return &Server{
		Config: cfg,
		tls: &tls.Config{
			Certificates: []tls.Certificate{*cfg.Certificate},
			MinVersion:   tls.VersionTLS12,
			NextProtos:   []string{"h2", "http/1.1"},
		},
		http1: newHandoff(), http2: newHandoff(),
		acceptLog: rate.Sometimes{Interval: cfg.Host.LogEvery},
		conns:     map[*conn]struct{}{},
	}
}

// Serve feeds upstream from the listeners until ctx ends. It then closes them,
// and gives requests in flight a moment to finish.
func (s *Server) Serve(ctx context.Context, listeners []*net.TCPListener, upstream http.Handler) {
	s.upstream = upstream
	var tasks, accepting sync.WaitGroup
	http1, http2 := s.httpServer(), s.httpServer()
	http1.Protocols.SetHTTP1(true)
	http1.ConnState = func(nc net.Conn, state http.ConnState) {
		if state == http.StateIdle {
			nc.(*stream).conn.responseSent()
		}
	}
	// TLS ends below net/http, which therefore sees HTTP/2 as unencrypted.
	http2.Protocols.SetUnencryptedHTTP2(true)
	// Serve fails only when its listener does, and a handoff only once it is closed.
	tasks.Go(func() { _ = http1.Serve(s.http1) })
	tasks.Go(func() { _ = http2.Serve(s.http2) })
	tasks.Go(func() { s.watch(ctx) })
	for _, l := range listeners {
		accepting.Go(func() { s.accept(l, &tasks) })
	}

	<-ctx.Done()
	s.stopping.Store(true)
	for _, l := range listeners {
		l.Close()
	}
	accepting.Wait()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	var draining sync.WaitGroup
	// Whatever outlasts the grace is closed just below.
	draining.Go(func() { _ = http1.Shutdown(grace) })
	draining.Go(func() { _ = http2.Shutdown(grace) })
	draining.Wait()
	for _, c := range s.snapshot() {
		c.end(s.Guard.Undo)
	}
	tasks.Wait()
}

type streamKey struct{}

func (s *Server) httpServer() *http.Server {
	return &http.Server{
		Handler:                      http.HandlerFunc(s.serveHTTP),
		Protocols:                    new(http.Protocols),
		MaxHeaderBytes:               s.Host.HeaderBytes,
		DisableGeneralOptionsHandler: true,
		// Clients decide how much net/http complains, and the journal has what matters.
		ErrorLog: slog.NewLogLogger(s.Logger.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, nc net.Conn) context.Context {
			return context.WithValue(ctx, streamKey{}, nc)
		},
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          s.Host.Streams,
			MaxReadFrameSize:              largestFrame,
			MaxReceiveBufferPerConnection: receiveWindow,
			MaxReceiveBufferPerStream:     receiveWindow,
		},
	}
}

func (s *Server) accept(l *net.TCPListener, handshakes *sync.WaitGroup) {
	// A refusal leaves c unused, so a flood of them allocates no connection state.
	c := new(conn)
	for {
		tcp, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.acceptLog.Do(func() { s.Logger.Warn("cannot accept connections", "error", err) })
			time.Sleep(acceptRetry)
			continue
		}
		now, addr := time.Now(), address.Canonical(tcp.RemoteAddr().(*net.TCPAddr).AddrPort().Addr())
		s.makeRoom(now, addr)
		if verdict := s.Guard.Admit(now, addr, &c.slot); verdict != guard.Admit {
			reset(tcp)
			s.Journal.Record(now, s.Guard.Source(addr), journal.Refused, verdict.String())
			continue
		}
		c.open(s, tcp, now)
		handshakes.Go(c.handshake)
		c = new(conn)
	}
}

// reset closes without the FIN exchange, which leaves no TIME_WAIT behind and
// works when the kernel already drops the peer's answers.
func reset(tcp *net.TCPConn) {
	_ = tcp.SetLinger(0) // On failure the close is merely an ordinary one.
	tcp.Close()
}

// CloseBarred closes the connections of every source that is now banned.
func (s *Server) CloseBarred() {
	now := time.Now()
	for _, c := range s.snapshot() {
		if s.Guard.Barred(now, c.slot.Addr()) {
			c.cut(now, "source is banned")
		}
	}
}

func (s *Server) snapshot() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]*conn, 0, len(s.conns)), maps.Keys(s.conns))
}
